// Only small copies and transfers move values. Large tensors are never touched, so need no memory.
#pragma once
#include <cstddef>
#include <cstring>

constexpr size_t MAX_VALUE_BYTES = 64 << 10;

inline bool has_values(size_t bytes) { return bytes <= MAX_VALUE_BYTES; }

inline void copy_values(void *to, const void *from, size_t bytes) {
    if (bytes && has_values(bytes)) memmove(to, from, bytes);
}
