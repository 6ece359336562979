// Kernels compute nothing, and take modelled time.
#pragma once
#include <cuda_runtime_api.h>

void launch_kernel(cudaStream_t stream, double floating_point_operations = 0);
