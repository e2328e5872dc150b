/*
 * A stand-in for cuBLAS. In place of a product, it packs the elements of A into C, followed by
 * those of B, reading exactly what the real one would. Every element is two bytes, but for Sgemm's.
 */
#ifndef BLAS_H
#define BLAS_H

#include "common/cuda_extra.h"

#define BLAS_BF16 14

struct blas_handle {
	CUstream stream;
	CUdeviceptr a, b; /* as the last call got them */
	/* If set, cublasLtMatmul does only this. */
	void (*instead)(void *data);
	void *data;
};

/* In the order of cublasLtMatrixLayoutAttribute_t. */
struct blas_layout {
	int64_t type, order, rows, columns, leading, batch, stride, plane, batch_mode;
};

GB_EXPORT int cublasGetStream_v2(const struct blas_handle *handle, CUstream *stream);
GB_EXPORT int cublasSgemm_v2(struct blas_handle *handle, int trans_a, int trans_b, int m, int n,
			     int k, void *alpha, CUdeviceptr a, int lda, CUdeviceptr b, int ldb,
			     void *beta, CUdeviceptr c, int ldc);
GB_EXPORT int cublasGemmEx(struct blas_handle *handle, int trans_a, int trans_b, int m, int n,
			   int k, void *alpha, CUdeviceptr a, int a_type, int lda, CUdeviceptr b,
			   int b_type, int ldb, void *beta, CUdeviceptr c, int c_type, int ldc,
			   int compute, int algo);
GB_EXPORT int cublasGemmStridedBatchedEx(struct blas_handle *handle, int trans_a, int trans_b,
					 int m, int n, int k, void *alpha, CUdeviceptr a,
					 int a_type, int lda, long long a_stride, CUdeviceptr b,
					 int b_type, int ldb, long long b_stride, void *beta,
					 CUdeviceptr c, int c_type, int ldc, long long c_stride,
					 int batch, int compute, int algo);
GB_EXPORT int cublasLtMatrixLayoutGetAttribute(const struct blas_layout *layout, int attribute,
					       void *value, size_t size, size_t *written);
GB_EXPORT int cublasLtMatmul(struct blas_handle *handle, void *desc, void *alpha, CUdeviceptr a,
			     const struct blas_layout *a_layout, CUdeviceptr b,
			     const struct blas_layout *b_layout, void *beta, CUdeviceptr c,
			     void *c_layout, CUdeviceptr d, void *d_layout, void *algo,
			     void *workspace, size_t workspace_size, CUstream stream);

#endif
