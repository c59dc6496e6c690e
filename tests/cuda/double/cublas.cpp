// A TEST DOUBLE of the cuBLAS calls that torch makes. Like the real library it is stripped, and
// launches through the driver alone, with handles that it looks up once.
#include "double.h"

#include <cstdlib>
#include <cstring>

#define API(name, ...) extern "C" int name(__VA_ARGS__)

namespace {
struct Blas {
    CUstream stream;
};

CUfunction look_up(const char *name) {
    CUkernel kernel;
    CUfunction function;
    cuLibraryGetKernel(&kernel, (CUlibrary)&look_up, name);
    cuKernelGetFunction(&function, kernel);
    return function;
}

int multiply(CUstream stream, int rows, int columns, int batches) {
    static CUfunction gemm = look_up("double_sgemm_128x64");
    volatile int result = cuLaunchKernel(gemm, (rows + 127) / 128, (columns + 63) / 64, batches, 128, 1, 1, 12288, stream, nullptr, nullptr);
    return result;
}

int make(void **handle) { *handle = calloc(1, 64); return 0; }
}  // namespace

API(cublasCreate_v2, void **handle) { return make(handle); }
API(cublasSetStream_v2, Blas *blas, CUstream stream) { blas->stream = stream; return 0; }
API(cublasGetMathMode, Blas *, int *mode) { *mode = 0; return 0; }
API(cublasSgemm_v2, Blas *blas, int, int, int m, int n) { return multiply(blas->stream, m, n, 1); }
API(cublasGemmEx, Blas *blas, int, int, int m, int n) { return multiply(blas->stream, m, n, 1); }
API(cublasSgemv_v2, Blas *blas, int, int m) { return multiply(blas->stream, m, 1, 1); }
API(cublasSgemmStridedBatched, Blas *blas, int, int, int m, int n) { return multiply(blas->stream, m, n, 2); }
API(cublasGemmStridedBatchedEx, Blas *blas, int, int, int m, int n) { return multiply(blas->stream, m, n, 2); }

API(cublasLtMatmulDescCreate, void **description) { return make(description); }
API(cublasLtMatmulPreferenceCreate, void **preference) { return make(preference); }
API(cublasLtMatrixLayoutCreate, void **layout) { return make(layout); }
API(cublasLtMatmulDescDestroy, void *description) { free(description); return 0; }
API(cublasLtMatmulPreferenceDestroy, void *preference) { free(preference); return 0; }
API(cublasLtMatrixLayoutDestroy, void *layout) { free(layout); return 0; }
API(cublasLtMatmulAlgoGetHeuristic, void *, void *, void *, void *, void *, void *, void *, int, void *result, int *count) {
    memset(result, 0, 96);
    *count = 1;
    return 0;
}
API(cublasLtMatmul, void *, void *, void *, void *, void *, void *, void *, void *, void *, void *, void *, void *,
    void *, void *, size_t, CUstream stream) {
    return multiply(stream, 256, 64, 1);
}
