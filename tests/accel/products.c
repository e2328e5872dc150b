/* Calls of cuBLAS, under a stand-in, on inputs that have spilled. For 64 MiB of VRAM. */
#include <stdlib.h>
#include <string.h>

#include "common/gpu.h"
#include "common/random.h"
#include "libs/blas.h"

#define WEIGHTS (72 * MiB)
/* The end of the weights, which is in RAM, and of which the host has a copy. */
#define SPILLED (8 * MiB)
#define OUTPUT (6 * MiB)
#define STRIDE (400 * KiB) /* in elements */

enum routine {
	SGEMM,
	GEMM,
	BATCHED,
	LT,
	ROUTINES
};

struct product {
	enum routine routine;
	int trans_a, trans_b, m, n, k, lda, ldb, batch;
	size_t a, b; /* offsets in the spilled part */
};

static struct gpu gpu;
static CUdeviceptr weights, spilled, outputs[2];
static unsigned char *shadow;
static uint64_t seed = 1;

static void start(void)
{
	gpu = gpu_open(0);
	outputs[0] = gpu_alloc(OUTPUT);
	outputs[1] = gpu_alloc(OUTPUT);
	weights = gpu_alloc(WEIGHTS);
	spilled = weights + WEIGHTS - SPILLED;
	shadow = realloc(shadow, SPILLED);
	CHECK(shadow);
	for (size_t i = 0; i < SPILLED / 8; i++)
		((uint64_t *)shadow)[i] = random_next(&seed);
	CU(cuMemcpyHtoD_v2(spilled, shadow, SPILLED));
	CU(cuCtxSynchronize());
}

static int between(int low, int high)
{
	return low + (int)(random_next(&seed) % (uint64_t)(high - low + 1));
}

/* A always takes over 1 MiB, and B sometimes does. */
static struct product any_product(enum routine routine)
{
	int scale = routine == SGEMM || routine == BATCHED ? 1 : 2;
	struct product p = { routine,
			     between(0, 1),
			     between(0, 1),
			     scale * between(520, 600),
			     scale * between(300, 600),
			     between(520, 600),
			     .batch = routine == BATCHED ? 2 : 1 };

	p.lda = (p.trans_a ? p.k : p.m) + between(0, 9);
	p.ldb = (p.trans_b ? p.n : p.k) + between(0, 9);
	p.a = 4 * (size_t)between(0, 1000);
	p.b = SPILLED / 2 + 4 * (size_t)between(0, 1000);
	return p;
}

static void multiply(struct blas_handle *h, const struct product *p, CUdeviceptr c)
{
	struct blas_layout of_a = { BLAS_BF16, p->trans_a, p->m, p->k, p->lda, .batch = 1 };
	struct blas_layout of_b = { BLAS_BF16, p->trans_b, p->k, p->n, p->ldb, .batch = 1 };
	CUdeviceptr a = spilled + p->a, b = spilled + p->b;

	if (p->routine == SGEMM)
		CHECK(!cublasSgemm_v2(h, p->trans_a, p->trans_b, p->m, p->n, p->k, NULL, a, p->lda,
				      b, p->ldb, NULL, c, p->m));
	else if (p->routine == GEMM)
		CHECK(!cublasGemmEx(h, p->trans_a, p->trans_b, p->m, p->n, p->k, NULL, a, BLAS_BF16,
				    p->lda, b, BLAS_BF16, p->ldb, NULL, c, 0, p->m, 0, 0));
	else if (p->routine == BATCHED)
		CHECK(!cublasGemmStridedBatchedEx(
			h, p->trans_a, p->trans_b, p->m, p->n, p->k, NULL, a, BLAS_BF16, p->lda,
			STRIDE, b, BLAS_BF16, p->ldb, STRIDE, NULL, c, 0, p->m, 0, p->batch, 0, 0));
	else
		CHECK(!cublasLtMatmul(h, NULL, NULL, a, &of_a, b, &of_b, NULL, c, NULL, c, NULL,
				      NULL, NULL, 0, h->stream));
	CHECK(h->a % 256 == a % 256 && h->b % 256 == b % 256);
}

static const unsigned char *check_packed(const unsigned char *found, size_t offset, size_t width,
					 size_t height, size_t pitch)
{
	for (size_t row = 0; row < height; row++, found += width)
		CHECK(!memcmp(found, shadow + offset + row * pitch, width));
	return found;
}

static void check(const struct product *p, CUdeviceptr c)
{
	static unsigned char output[OUTPUT];
	size_t element = p->routine == SGEMM ? 4 : 2;
	const unsigned char *found = output;

	CU(cuCtxSynchronize());
	CU(cuMemcpyDtoH_v2(output, c, OUTPUT));
	for (size_t i = 0; i < (size_t)p->batch; i++) {
		found = check_packed(found, p->a + i * 2 * STRIDE,
				     element * (p->trans_a ? p->k : p->m), p->trans_a ? p->m : p->k,
				     element * p->lda);
		found = check_packed(found, p->b + i * 2 * STRIDE,
				     element * (p->trans_b ? p->n : p->k), p->trans_b ? p->k : p->n,
				     element * p->ldb);
	}
}

/* Each on two streams at once, of which one is the default. */
static void shapes(void)
{
	start();
	for (int round = 0; round < 3 * ROUTINES; round++) {
		struct blas_handle handles[2] = { { .stream = NULL }, { .stream = gpu.stream } };
		struct product p[2] = { any_product(round % ROUTINES),
					any_product(round % ROUTINES) };

		for (int i = 0; i < 2; i++) {
			multiply(&handles[i], &p[i], outputs[i]);
			CHECK(handles[i].a != spilled + p[i].a);
		}
		for (int i = 0; i < 2; i++)
			check(&p[i], outputs[i]);
	}
}

static void written_by_a_kernel(void)
{
	struct blas_handle handle = { 0 };
	struct product p;

	start();
	handle.stream = gpu.stream;
	p = any_product(GEMM);
	for (int i = 0; i < 3; i++) {
		gpu_fill(&gpu, spilled, SPILLED, i);
		multiply(&handle, &p, outputs[0]);
		CU(cuCtxSynchronize());
		CU(cuMemcpyDtoH_v2(shadow, spilled, SPILLED));
		check(&p, outputs[0]);
	}
}

static void captured(void)
{
	struct blas_handle handle = { 0 };
	CUgraphExec graph;
	struct product p;

	start();
	handle.stream = gpu.stream;
	p = any_product(LT);
	multiply(&handle, &p, outputs[0]);
	CU(cuStreamBeginCapture_v2(gpu.stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
	multiply(&handle, &p, outputs[1]);
	graph = gpu_instantiate(gpu.stream);
	CHECK(handle.a == spilled + p.a);
	CU(cuGraphLaunch(graph, gpu.stream));
	check(&p, outputs[1]);
	CU(cuGraphExecDestroy(graph));
}

/* The buffer goes with the last of what had spilled, and then with the context. */
static void buffer_is_given_back(void)
{
	struct blas_handle handle = { 0 };
	struct product p = any_product(GEMM);
	size_t before;

	start();
	CU(cuMemFree_v2(weights));
	before = gpu_free_bytes();
	for (int i = 0; i < 2; i++) {
		CHECK(gpu_free_bytes() == before);
		weights = gpu_alloc(WEIGHTS);
		spilled = weights + WEIGHTS - SPILLED;
		multiply(&handle, &p, outputs[0]);
		CHECK(handle.a != spilled + p.a);
		CU(i ? cuDevicePrimaryCtxReset_v2(gpu.dev) : cuMemFree_v2(weights));
	}
}

static const struct test_case cases[] = {
	CASE(shapes),
	CASE(written_by_a_kernel),
	CASE(captured),
	CASE(buffer_is_given_back),
};

TEST_MAIN(cases)
