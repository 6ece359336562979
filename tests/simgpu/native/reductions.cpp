#include "reductions.h"

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include <algorithm>
#include <cstdint>
#include <map>
#include <mutex>
#include <type_traits>

namespace {

// The factor of a PreMulSum is copied from the host at once, or read from the device when used.
struct Factor {
    std::vector<char> on_host;
    const void *on_device = nullptr;
};

std::mutex factors_mutex;
auto &factors = *new std::map<int, Factor>;

// Calls `function` with a value of the C++ type that stands for `type`.
template <typename Function>
void with_type(ncclDataType_t type, Function function) {
    switch (type) {
    case ncclInt8: return function(int8_t());
    case ncclUint8: return function(uint8_t());
    case ncclInt32: return function(int32_t());
    case ncclUint32: return function(uint32_t());
    case ncclInt64: return function(int64_t());
    case ncclUint64: return function(uint64_t());
    case ncclFloat16: return function(__half());
    case ncclBfloat16: return function(__nv_bfloat16());
    case ncclFloat32: return function(float());
    case ncclFloat64: return function(double());
    case ncclFloat8e4m3: return function(__nv_fp8_e4m3());
    default: return function(__nv_fp8_e5m2());
    }
}

// CUDA's short floats are classes, and are computed on as floats.
template <typename Element>
using Number = std::conditional_t<std::is_class_v<Element>, float, Element>;

template <typename Value>
Value apply(ncclRedOp_t operation, Value left, Value right) {
    switch (operation) {
    case ncclProd: return left * right;
    case ncclMax: return std::max(left, right);
    case ncclMin: return std::min(left, right);
    default: return left + right;
    }
}

template <typename Element>
void multiply(Element *values, size_t count, Element factor) {
    for (size_t i = 0; i < count; i++) {
        values[i] = Element(Number<Element>(values[i]) * Number<Element>(factor));
    }
}

template <typename Element>
void reduce(ncclRedOp_t operation, const Element *all, int ranks, size_t count, Element *result) {
    for (size_t i = 0; i < count; i++) {
        auto total = Number<Element>(all[i]);
        for (int rank = 1; rank < ranks; rank++) {
            total = apply(operation, total, Number<Element>(all[rank * count + i]));
        }
        if (operation == ncclAvg) total /= ranks;
        result[i] = Element(total);
    }
}

}  // namespace

size_t element_bytes(ncclDataType_t type) {
    size_t bytes = 0;
    with_type(type, [&](auto element) { bytes = sizeof element; });
    return bytes;
}

Reduction::Reduction(ncclRedOp_t operation, ncclDataType_t type)
    : operation(operation), type(type) {
    std::lock_guard lock(factors_mutex);
    if (auto found = factors.find(operation); found != factors.end()) {
        host_factor = found->second.on_host;
        device_factor = found->second.on_device;
    }
}

std::vector<char> Reduction::contribution(const void *values, size_t bytes) const {
    std::vector<char> copy((const char *)values, (const char *)values + bytes);
    if (const void *factor = host_factor.empty() ? device_factor : host_factor.data()) {
        with_type(type, [&](auto element) {
            using Element = decltype(element);
            multiply((Element *)copy.data(), bytes / sizeof element, *(const Element *)factor);
        });
    }
    return copy;
}

void Reduction::combine(const std::vector<char> &contributions, int ranks, void *result) const {
    with_type(type, [&](auto element) {
        using Element = decltype(element);
        size_t count = contributions.size() / ranks / sizeof element;
        reduce(operation, (const Element *)contributions.data(), ranks, count, (Element *)result);
    });
}

extern "C" {

ncclResult_t ncclRedOpCreatePreMulSum(ncclRedOp_t *operation, void *scalar, ncclDataType_t type,
                                      ncclScalarResidence_t residence, ncclComm_t) {
    std::lock_guard lock(factors_mutex);
    int number = factors.empty() ? ncclNumOps : factors.rbegin()->first + 1;
    Factor &factor = factors[number];
    if (residence == ncclScalarDevice) {
        factor.on_device = scalar;
    } else {
        factor.on_host.assign((char *)scalar, (char *)scalar + element_bytes(type));
    }
    *operation = ncclRedOp_t(number);
    return ncclSuccess;
}

ncclResult_t ncclRedOpDestroy(ncclRedOp_t operation, ncclComm_t) {
    std::lock_guard lock(factors_mutex);
    factors.erase(operation);
    return ncclSuccess;
}

}  // extern "C"
