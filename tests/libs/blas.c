#include "libs/blas.h"

#include <string.h>

#pragma GCC diagnostic ignored "-Wunused-parameter"

/* Returns the end of what it writes, or 0 if the driver refused. */
static CUdeviceptr pack(CUdeviceptr dst, CUdeviceptr src, size_t element, bool transposed,
			size_t rows, size_t columns, size_t leading, CUstream stream)
{
	size_t width = element * (transposed ? columns : rows);
	CUDA_MEMCPY2D copy = { .srcMemoryType = CU_MEMORYTYPE_DEVICE,
			       .srcDevice = src,
			       .srcPitch = element * leading,
			       .dstMemoryType = CU_MEMORYTYPE_DEVICE,
			       .dstDevice = dst,
			       .dstPitch = width,
			       .WidthInBytes = width,
			       .Height = transposed ? rows : columns };

	return !dst || cuMemcpy2DAsync_v2(&copy, stream) ? 0 : dst + width * copy.Height;
}

int cublasGetStream_v2(const struct blas_handle *handle, CUstream *stream)
{
	*stream = handle->stream;
	return 0;
}

int cublasSgemm_v2(struct blas_handle *handle, int trans_a, int trans_b, int m, int n, int k,
		   void *alpha, CUdeviceptr a, int lda, CUdeviceptr b, int ldb, void *beta,
		   CUdeviceptr c, int ldc)
{
	handle->a = a;
	handle->b = b;
	c = pack(c, a, 4, trans_a, m, k, lda, handle->stream);
	return !pack(c, b, 4, trans_b, k, n, ldb, handle->stream);
}

/* As the real one does, it calls cuBLASLt, which the shim sees too. */
int cublasGemmEx(struct blas_handle *handle, int trans_a, int trans_b, int m, int n, int k,
		 void *alpha, CUdeviceptr a, int a_type, int lda, CUdeviceptr b, int b_type,
		 int ldb, void *beta, CUdeviceptr c, int c_type, int ldc, int compute, int algo)
{
	struct blas_layout of_a = { a_type, trans_a, m, k, lda, .batch = 1 };
	struct blas_layout of_b = { b_type, trans_b, k, n, ldb, .batch = 1 };

	return cublasLtMatmul(handle, NULL, alpha, a, &of_a, b, &of_b, beta, c, NULL, c, NULL, NULL,
			      NULL, 0, handle->stream);
}

int cublasGemmStridedBatchedEx(struct blas_handle *handle, int trans_a, int trans_b, int m, int n,
			       int k, void *alpha, CUdeviceptr a, int a_type, int lda,
			       long long a_stride, CUdeviceptr b, int b_type, int ldb,
			       long long b_stride, void *beta, CUdeviceptr c, int c_type, int ldc,
			       long long c_stride, int batch, int compute, int algo)
{
	handle->a = a;
	handle->b = b;
	for (int i = 0; i < batch; i++) {
		c = pack(c, a + 2 * a_stride * i, 2, trans_a, m, k, lda, handle->stream);
		c = pack(c, b + 2 * b_stride * i, 2, trans_b, k, n, ldb, handle->stream);
	}
	return !c;
}

int cublasLtMatrixLayoutGetAttribute(const struct blas_layout *layout, int attribute, void *value,
				     size_t size, size_t *written)
{
	static const size_t sizes[] = { 4, 4, 8, 8, 8, 4, 8, 8, 4 };

	if ((size_t)attribute >= ARRAY_SIZE(sizes) || size != sizes[attribute])
		return 1;
	memcpy(value, (const char *)layout + attribute * sizeof(int64_t), size);
	*written = size;
	return 0;
}

int cublasLtMatmul(struct blas_handle *handle, void *desc, void *alpha, CUdeviceptr a,
		   const struct blas_layout *a_layout, CUdeviceptr b,
		   const struct blas_layout *b_layout, void *beta, CUdeviceptr c, void *c_layout,
		   CUdeviceptr d, void *d_layout, void *algo, void *workspace,
		   size_t workspace_size, CUstream stream)
{
	handle->a = a;
	handle->b = b;
	if (handle->instead) {
		handle->instead(handle->data);
		return 0;
	}
	d = pack(d, a, 2, a_layout->order, a_layout->rows, a_layout->columns, a_layout->leading,
		 stream);
	return !pack(d, b, 2, b_layout->order, b_layout->rows, b_layout->columns, b_layout->leading,
		     stream);
}
