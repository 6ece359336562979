// The calling thread's GPU and its last error.
#pragma once
#include <cuda_runtime_api.h>

// The node's index of the GPU, which differs from CUDA's under CUDA_VISIBLE_DEVICES.
int current_gpu();

int current_device();

// Keeps `error` for cudaGetLastError, and returns it.
cudaError_t fail(cudaError_t error);
