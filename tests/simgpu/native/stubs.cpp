// Calls that the frameworks make and that need no model: they succeed and do nothing.
// A call that is not replaced reaches the real runtime: "driver version is insufficient".
#include <cuda_runtime_api.h>

extern "C" {

cudaError_t cudaProfilerStart() { return cudaSuccess; }
cudaError_t cudaProfilerStop() { return cudaSuccess; }

}  // extern "C"
