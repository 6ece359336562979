// Which GPUs there are, and what they say of themselves: each looks like an A100.
#include "devices.h"

#include <cuda.h>
#include <dlfcn.h>

#include <cstring>
#include <numeric>
#include <sstream>
#include <utility>
#include <vector>

#include "state.h"

namespace {

constexpr int MULTIPROCESSORS = 108;
constexpr int THREADS_PER_BLOCK = 1024;
constexpr int THREADS_PER_MULTIPROCESSOR = 2048;
constexpr int SHARED_BYTES_PER_BLOCK = 48 << 10;
constexpr int SHARED_BYTES_PER_MULTIPROCESSOR = 160 << 10;

thread_local int device = 0;
thread_local cudaError_t last_error = cudaSuccess;

std::vector<int> find_visible_gpus() {
    std::vector<int> all(size_t(node().settings.gpus));
    std::iota(all.begin(), all.end(), 0);
    const char *listed = getenv("CUDA_VISIBLE_DEVICES");
    if (!listed) return all;
    std::vector<int> visible;
    std::istringstream list(listed);
    for (size_t gpu; list >> gpu && gpu < all.size(); list.ignore()) {
        visible.push_back(gpu);
    }
    return visible;
}

const std::vector<int> &visible_gpus() {
    static auto *gpus = new std::vector<int>(find_visible_gpus());
    return *gpus;
}

bool exists(int index) { return index >= 0 && size_t(index) < visible_gpus().size(); }

CUresult do_nothing() { return CUDA_SUCCESS; }

}  // namespace

int current_gpu() { return visible_gpus().at(device); }

int current_device() { return device; }

cudaError_t fail(cudaError_t error) {
    last_error = error;
    return error;
}

extern "C" {

cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }

cudaError_t cudaPeekAtLastError() { return last_error; }

cudaError_t cudaDriverGetVersion(int *version) {
    *version = CUDART_VERSION;
    return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int *count) {
    *count = visible_gpus().size();
    return cudaSuccess;
}

cudaError_t cudaGetDevice(int *index) {
    *index = device;
    return cudaSuccess;
}

cudaError_t cudaSetDevice(int index) {
    if (!exists(index)) return fail(cudaErrorInvalidDevice);
    device = index;
    return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp *properties, int index) {
    if (!exists(index)) return fail(cudaErrorInvalidDevice);
    int gpu = visible_gpus()[index];
    *properties = {};
    strcpy(properties->name, GPU_NAME);
    properties->uuid.bytes[14] = uuid_suffix(gpu) >> 8;
    properties->uuid.bytes[15] = uuid_suffix(gpu);
    properties->pciBusID = gpu + 1;
    properties->major = 8;
    properties->multiProcessorCount = MULTIPROCESSORS;
    properties->warpSize = 32;
    properties->totalGlobalMem = MEMORY_BYTES;
    properties->l2CacheSize = 40 << 20;
    properties->maxThreadsPerBlock = THREADS_PER_BLOCK;
    properties->maxThreadsPerMultiProcessor = THREADS_PER_MULTIPROCESSOR;
    properties->maxBlocksPerMultiProcessor = 32;
    properties->sharedMemPerBlock = SHARED_BYTES_PER_BLOCK;
    properties->sharedMemPerBlockOptin = SHARED_BYTES_PER_MULTIPROCESSOR;
    properties->sharedMemPerMultiprocessor = SHARED_BYTES_PER_MULTIPROCESSOR;
    properties->regsPerBlock = 1 << 16;
    properties->regsPerMultiprocessor = 1 << 16;
    for (int axis = 0; axis < 3; axis++) {
        properties->maxThreadsDim[axis] = axis < 2 ? THREADS_PER_BLOCK : 64;
        properties->maxGridSize[axis] = axis ? 65535 : INT32_MAX;
    }
    return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int *value, cudaDeviceAttr attribute, int) {
    switch (attribute) {
    case cudaDevAttrMultiProcessorCount: *value = MULTIPROCESSORS; break;
    case cudaDevAttrComputeCapabilityMajor: *value = 8; break;
    case cudaDevAttrComputeCapabilityMinor: *value = 0; break;
    case cudaDevAttrWarpSize: *value = 32; break;
    case cudaDevAttrMaxGridDimX: *value = INT32_MAX; break;
    case cudaDevAttrMaxSharedMemoryPerBlock: *value = SHARED_BYTES_PER_BLOCK; break;
    case cudaDevAttrMaxThreadsPerMultiProcessor: *value = THREADS_PER_MULTIPROCESSOR; break;
    default: *value = THREADS_PER_BLOCK;  // The rest only size kernels, which compute nothing.
    }
    return cudaSuccess;
}

cudaError_t cudaDeviceGetPCIBusId(char *id, int size, int index) {
    if (!exists(index)) return fail(cudaErrorInvalidDevice);
    snprintf(id, size, "0000:%02x:00.0", visible_gpus()[index] + 1);
    return cudaSuccess;
}

cudaError_t cudaDeviceCanAccessPeer(int *can_access, int, int) {
    *can_access = 0;
    return cudaSuccess;
}

cudaError_t cudaGetDriverEntryPointByVersion(const char *name, void **function, unsigned,
                                             unsigned long long,
                                             cudaDriverEntryPointQueryResult *result) {
    *function = dlsym(RTLD_DEFAULT, name);
    if (!*function) *function = reinterpret_cast<void *>(do_nothing);
    if (result) *result = cudaDriverEntryPointSuccess;
    return cudaSuccess;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice, unsigned *flags, int *active) {
    *flags = 0;
    *active = 1;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context) {
    *context = reinterpret_cast<CUcontext>(1);
    return CUDA_SUCCESS;
}

}  // extern "C"
