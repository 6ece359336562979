#include "kernels.h"

#include "scheduler.h"
#include "state.h"

namespace {

constexpr double MIN_KERNEL_SECONDS = 2e-6;

thread_local cudaStream_t configured_stream = nullptr;

}  // namespace

void launch_kernel(cudaStream_t handle, double floating_point_operations) {
    Stream *stream = stream_of(handle);
    Work work = [gpu = stream->gpu, floating_point_operations](double start) {
        double seconds = floating_point_operations / node().settings.flops[gpu];
        double end = start + MIN_KERNEL_SECONDS + seconds;
        node().gpus[gpu].computing.note(start, end);
        return end;
    };
    launch(stream, {std::move(work)});
}

extern "C" {

// nvcc turns `kernel<<<...>>>()` into these four calls.
unsigned __cudaPushCallConfiguration(dim3, dim3, size_t, cudaStream_t stream) {
    configured_stream = stream;
    return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3 *, dim3 *, size_t *, cudaStream_t *stream) {
    *stream = configured_stream;
    return cudaSuccess;
}

cudaError_t __cudaGetKernel(const void **kernel, const void *function) {
    *kernel = function;
    return cudaSuccess;
}

cudaError_t __cudaLaunchKernel(void *, dim3, dim3, void **, size_t, cudaStream_t stream) {
    launch_kernel(stream);
    return cudaSuccess;
}

cudaError_t cudaLaunchKernel(const void *, dim3, dim3, void **, size_t, cudaStream_t stream) {
    launch_kernel(stream);
    return cudaSuccess;
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t *config, const void *, void **) {
    launch_kernel(config->stream);
    return cudaSuccess;
}

cudaError_t cudaFuncSetAttribute(const void *, cudaFuncAttribute, int) { return cudaSuccess; }

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes *attributes, const void *) {
    *attributes = {};
    attributes->maxThreadsPerBlock = 1024;
    attributes->ptxVersion = 80;
    attributes->binaryVersion = 80;
    return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *blocks, const void *, int,
                                                                   size_t, unsigned) {
    *blocks = 2;
    return cudaSuccess;
}

}  // extern "C"
