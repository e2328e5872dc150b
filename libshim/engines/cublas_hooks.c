/* The matrix products of cuBLAS and cuBLASLt, whose inputs have known extents and are only read. */
#include "accel/operands.h"
#include "base/loader.h"
#include "base/log.h"
#include "base/shim.h"
#include "engines/cublas.h"
#include "engines/torch_work.h"
#include "memory/late.h"
#include "memory/upload.h"

#define CUBLAS_STATUS_NOT_INITIALIZED 1
/* A power of two, above the places from which PyTorch calls. */
#define SITES 64
/* Up to so many columns, a product reads its other input once. */
#define TILE 128

GB_EXPORT int cublasSgemm_v2(void *handle, int trans_a, int trans_b, int m, int n, int k,
			     const float *alpha, const void *a, int lda, const void *b, int ldb,
			     const float *beta, float *c, int ldc);
GB_EXPORT int cublasGemmEx(void *handle, int trans_a, int trans_b, int m, int n, int k,
			   const void *alpha, const void *a, int a_type, int lda, const void *b,
			   int b_type, int ldb, const void *beta, void *c, int c_type, int ldc,
			   int compute, int algo);
GB_EXPORT int cublasGemmStridedBatchedEx(void *handle, int trans_a, int trans_b, int m, int n,
					 int k, const void *alpha, const void *a, int a_type,
					 int lda, long long a_stride, const void *b, int b_type,
					 int ldb, long long b_stride, const void *beta, void *c,
					 int c_type, int ldc, long long c_stride, int batch,
					 int compute, int algo);
GB_EXPORT int cublasLtMatmul(void *handle, void *desc, const void *alpha, const void *a,
			     void *a_layout, const void *b, void *b_layout, const void *beta,
			     const void *c, void *c_layout, void *d, void *d_layout,
			     const void *algo, void *workspace, size_t workspace_size,
			     CUstream stream);

/* One process can hold two versions of cuBLAS, and a handle works only with its own. */
struct site {
	const void *caller;
	const char *name;
	unsigned long long generation;
	void *real, *helper;
};

struct call {
	struct gb_range inputs[GB_INPUTS];
	struct gb_operands *staged;
	struct gb_product product;
	bool announced;
};

#define SITE(name, helper) site_of(__builtin_return_address(0), #name, helper)
#define REAL(name, site) ((typeof(&(name)))(site).real)
#define INPUT(call, i) ((const void *)(call).inputs[i].start)

/* Look-ups are slow, so each thread keeps them while they hold. */
static struct site site_of(const void *caller, const char *name, const char *helper)
{
	static _Thread_local struct site sites[SITES];
	struct site *site = &sites[(uintptr_t)caller * 0x9e3779b97f4a7c15U >> 32 & (SITES - 1)];
	unsigned long long generation = gb_loader_generation();

	if (site->caller == caller && site->name == name && site->generation == generation)
		return *site;
	*site = (struct site){ caller, name, generation, gb_lookup_linked(caller, name), NULL };
	if (site->real)
		site->helper = gb_lookup_near(site->real, helper);
	else
		gb_error("%s was called, but no loaded library defines it", name);
	return *site;
}

static bool may_stream(void)
{
	return gb_paging_is_on() && gb_options.accel == GB_ACCEL_ON;
}

static bool wants_call(void)
{
	return !gb_in_product() && (gb_operands_may_stage() || may_stream());
}

/* Inputs that are in none of a framework's tensors are staged with no overlap. */
static void stage(struct call *call, const void *output, CUstream stream)
{
	struct gb_product *product = &call->product;

	/* cuBLAS is built for the legacy default stream. */
	product->stream = stream ? stream : CU_STREAM_LEGACY;
	product->output = (CUdeviceptr)output;
	for (int i = 0; i < GB_INPUTS; i++)
		if (gb_any_late() && gb_await_range(call->inputs[i]))
			return;
	call->announced = may_stream();
	if (call->announced) {
		for (int i = 0; i < GB_INPUTS; i++)
			product->inputs[i].range = call->inputs[i];
		gb_product_begin(product);
		for (int i = 0; i < GB_INPUTS; i++)
			if (product->inputs[i].access != GB_ACCESS_ANY)
				call->inputs[i] =
					(struct gb_range){ product->inputs[i].range.start, 0 };
	}
	if (!product->streamer && gb_operands_may_stage())
		call->staged = gb_operands_stage(call->inputs, product->stream);
}

static void begin(struct call *call, struct site site, void *handle, struct gb_cublas_matrix a,
		  struct gb_cublas_matrix b, const void *output)
{
	int (*get_stream)(void *, CUstream *) = site.helper;
	CUstream stream;

	*call = (struct call){ .inputs = { gb_cublas_range(a), gb_cublas_range(b) } };
	if (!wants_call() || !handle || !get_stream || get_stream(handle, &stream))
		return;
	call->product.inputs[0].reread = b.columns > TILE;
	call->product.inputs[1].reread = a.rows > TILE;
	stage(call, output, stream);
}

static int end(struct call *call, int status)
{
	if (call->staged)
		gb_operands_read(call->staged, call->product.stream);
	if (call->announced)
		gb_product_end(&call->product);
	return status;
}

int cublasSgemm_v2(void *handle, int trans_a, int trans_b, int m, int n, int k, const float *alpha,
		   const void *a, int lda, const void *b, int ldb, const float *beta, float *c,
		   int ldc)
{
	struct site site = SITE(cublasSgemm_v2, "cublasGetStream_v2");
	struct call call;

	if (!site.real)
		return CUBLAS_STATUS_NOT_INITIALIZED;
	begin(&call, site, handle,
	      (struct gb_cublas_matrix){ a, GB_CUDA_R_32F, trans_a, m, k, lda, 1, 0 },
	      (struct gb_cublas_matrix){ b, GB_CUDA_R_32F, trans_b, k, n, ldb, 1, 0 }, c);
	return end(&call, REAL(cublasSgemm_v2, site)(handle, trans_a, trans_b, m, n, k, alpha,
						     INPUT(call, 0), lda, INPUT(call, 1), ldb, beta,
						     c, ldc));
}

int cublasGemmEx(void *handle, int trans_a, int trans_b, int m, int n, int k, const void *alpha,
		 const void *a, int a_type, int lda, const void *b, int b_type, int ldb,
		 const void *beta, void *c, int c_type, int ldc, int compute, int algo)
{
	struct site site = SITE(cublasGemmEx, "cublasGetStream_v2");
	struct call call;

	if (!site.real)
		return CUBLAS_STATUS_NOT_INITIALIZED;
	begin(&call, site, handle, (struct gb_cublas_matrix){ a, a_type, trans_a, m, k, lda, 1, 0 },
	      (struct gb_cublas_matrix){ b, b_type, trans_b, k, n, ldb, 1, 0 }, c);
	return end(&call,
		   REAL(cublasGemmEx, site)(handle, trans_a, trans_b, m, n, k, alpha,
					    INPUT(call, 0), a_type, lda, INPUT(call, 1), b_type,
					    ldb, beta, c, c_type, ldc, compute, algo));
}

int cublasGemmStridedBatchedEx(void *handle, int trans_a, int trans_b, int m, int n, int k,
			       const void *alpha, const void *a, int a_type, int lda,
			       long long a_stride, const void *b, int b_type, int ldb,
			       long long b_stride, const void *beta, void *c, int c_type, int ldc,
			       long long c_stride, int batch, int compute, int algo)
{
	struct site site = SITE(cublasGemmStridedBatchedEx, "cublasGetStream_v2");
	struct call call;

	if (!site.real)
		return CUBLAS_STATUS_NOT_INITIALIZED;
	begin(&call, site, handle,
	      (struct gb_cublas_matrix){ a, a_type, trans_a, m, k, lda, batch, a_stride },
	      (struct gb_cublas_matrix){ b, b_type, trans_b, k, n, ldb, batch, b_stride }, c);
	return end(&call, REAL(cublasGemmStridedBatchedEx,
			       site)(handle, trans_a, trans_b, m, n, k, alpha, INPUT(call, 0),
				     a_type, lda, a_stride, INPUT(call, 1), b_type, ldb, b_stride,
				     beta, c, c_type, ldc, c_stride, batch, compute, algo));
}

int cublasLtMatmul(void *handle, void *desc, const void *alpha, const void *a, void *a_layout,
		   const void *b, void *b_layout, const void *beta, const void *c, void *c_layout,
		   void *d, void *d_layout, const void *algo, void *workspace,
		   size_t workspace_size, CUstream stream)
{
	struct site site = SITE(cublasLtMatmul, "cublasLtMatrixLayoutGetAttribute");
	struct call call = { .inputs = { { (uintptr_t)a, 0 }, { (uintptr_t)b, 0 } } };

	if (!site.real)
		return CUBLAS_STATUS_NOT_INITIALIZED;
	if (wants_call() && site.helper) {
		struct gb_cublas_shape shape = gb_cublas_lt_shape(site.helper, d_layout);

		call.product.inputs[0].reread = shape.columns > TILE;
		call.product.inputs[1].reread = shape.rows > TILE;
		call.product.through_a_table = gb_cublas_lt_is_table(site.helper, d_layout);
		call.inputs[0] = gb_cublas_lt_range(site.helper, a, a_layout);
		call.inputs[1] = gb_cublas_lt_range(site.helper, b, b_layout);
		stage(&call, d, stream);
	}
	return end(&call,
		   REAL(cublasLtMatmul, site)(handle, desc, alpha, INPUT(call, 0), a_layout,
					      INPUT(call, 1), b_layout, beta, c, c_layout, d,
					      d_layout, algo, workspace, workspace_size, stream));
}
