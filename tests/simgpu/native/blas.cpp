// cuBLAS and cuBLASLt: a matrix product takes 2mnk / FLOPS, at any precision.
#include <cublasLt.h>
#include <cublas_v2.h>

#include "kernels.h"

namespace {

struct Handle {
    cudaStream_t stream = nullptr;
};

struct Layout {
    double rows;
    double columns;
    int batch = 1;
};

cublasStatus_t multiply(cublasHandle_t handle, double m, double n, double k, double batch = 1) {
    launch_kernel(reinterpret_cast<Handle *>(handle)->stream, 2 * m * n * k * batch);
    return CUBLAS_STATUS_SUCCESS;
}

Layout *layout_of(cublasLtMatrixLayout_t handle) { return reinterpret_cast<Layout *>(handle); }

}  // namespace

extern "C" {

cublasStatus_t cublasCreate_v2(cublasHandle_t *handle) {
    *handle = reinterpret_cast<cublasHandle_t>(new Handle);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy_v2(cublasHandle_t handle) {
    delete reinterpret_cast<Handle *>(handle);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream_v2(cublasHandle_t handle, cudaStream_t stream) {
    reinterpret_cast<Handle *>(handle)->stream = stream;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetWorkspace_v2(cublasHandle_t, void *, size_t) {
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetMathMode(cublasHandle_t, cublasMath_t) { return CUBLAS_STATUS_SUCCESS; }

cublasStatus_t cublasGetMathMode(cublasHandle_t, cublasMath_t *mode) {
    *mode = CUBLAS_DEFAULT_MATH;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetPointerMode_v2(cublasHandle_t, cublasPointerMode_t) {
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGetPointerMode_v2(cublasHandle_t, cublasPointerMode_t *mode) {
    *mode = CUBLAS_POINTER_MODE_HOST;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSdot_v2(cublasHandle_t handle, int n, const float *, int, const float *, int,
                             float *) {
    return multiply(handle, 1, 1, n);
}

cublasStatus_t cublasDotEx(cublasHandle_t handle, int n, const void *, cudaDataType, int,
                           const void *, cudaDataType, int, void *, cudaDataType, cudaDataType) {
    return multiply(handle, 1, 1, n);
}

cublasStatus_t cublasSgemv_v2(cublasHandle_t handle, cublasOperation_t, int m, int n,
                              const float *, const float *, int, const float *, int,
                              const float *, float *, int) {
    return multiply(handle, m, 1, n);
}

cublasStatus_t cublasSgemm_v2(cublasHandle_t handle, cublasOperation_t, cublasOperation_t, int m,
                              int n, int k, const float *, const float *, int, const float *, int,
                              const float *, float *, int) {
    return multiply(handle, m, n, k);
}

cublasStatus_t cublasSgemmEx(cublasHandle_t handle, cublasOperation_t, cublasOperation_t, int m,
                             int n, int k, const float *, const void *, cudaDataType, int,
                             const void *, cudaDataType, int, const float *, void *, cudaDataType,
                             int) {
    return multiply(handle, m, n, k);
}

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t, cublasOperation_t, int m,
                            int n, int k, const void *, const void *, cudaDataType, int,
                            const void *, cudaDataType, int, const void *, void *, cudaDataType,
                            int, cublasComputeType_t, cublasGemmAlgo_t) {
    return multiply(handle, m, n, k);
}

cublasStatus_t cublasSgemmStridedBatched(cublasHandle_t handle, cublasOperation_t,
                                         cublasOperation_t, int m, int n, int k, const float *,
                                         const float *, int, long long, const float *, int,
                                         long long, const float *, float *, int, long long,
                                         int batch) {
    return multiply(handle, m, n, k, batch);
}

cublasStatus_t cublasGemmStridedBatchedEx(cublasHandle_t handle, cublasOperation_t,
                                          cublasOperation_t, int m, int n, int k, const void *,
                                          const void *, cudaDataType, int, long long, const void *,
                                          cudaDataType, int, long long, const void *, void *,
                                          cudaDataType, int, long long, int batch,
                                          cublasComputeType_t, cublasGemmAlgo_t) {
    return multiply(handle, m, n, k, batch);
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t *layout, cudaDataType,
                                          uint64_t rows, uint64_t columns, int64_t) {
    *layout = reinterpret_cast<cublasLtMatrixLayout_t>(new Layout{double(rows), double(columns)});
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) {
    delete layout_of(layout);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t layout,
                                                cublasLtMatrixLayoutAttribute_t attribute,
                                                const void *value, size_t) {
    if (attribute == CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT) {
        layout_of(layout)->batch = *static_cast<const int *>(value);
    }
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t, cublasLtMatmulDesc_t,
                                              cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                                              cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                                              cublasLtMatmulPreference_t, int,
                                              cublasLtMatmulHeuristicResult_t *found, int *count) {
    *found = {};
    *count = 1;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t, cublasLtMatmulDesc_t, const void *, const void *,
                              cublasLtMatrixLayout_t left, const void *, cublasLtMatrixLayout_t,
                              const void *, const void *, cublasLtMatrixLayout_t, void *,
                              cublasLtMatrixLayout_t result, const cublasLtMatmulAlgo_t *, void *,
                              size_t, cudaStream_t stream) {
    double m_times_k = layout_of(left)->rows * layout_of(left)->columns;
    launch_kernel(stream, 2 * m_times_k * layout_of(result)->columns * layout_of(result)->batch);
    return CUBLAS_STATUS_SUCCESS;
}

}  // extern "C"
