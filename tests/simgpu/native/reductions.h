// The arithmetic of NCCL's reductions.
#pragma once
#include <nccl.h>

#include <vector>

size_t element_bytes(ncclDataType_t type);

class Reduction {
public:
    // The operator may be destroyed once this is made.
    Reduction(ncclRedOp_t operation, ncclDataType_t type);

    // This rank's values as it sends them: multiplied first, under a PreMulSum.
    std::vector<char> contribution(const void *values, size_t bytes) const;

    // Combines the contributions of all ranks, which lie end to end.
    void combine(const std::vector<char> &contributions, int ranks, void *result) const;

private:
    ncclRedOp_t operation;
    ncclDataType_t type;
    std::vector<char> host_factor;
    const void *device_factor = nullptr;
};
