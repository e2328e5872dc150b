#include "torch/framework.h"

#include <string.h>

#include "cuda/driver.h"
#include "libs/libc10_cuda.h"
#include "libs/relays.h"
#include "torch/torch_kernels.h"

#define MOST_BLOCKS 128
#define SEGMENT (320 * MiB)
/* Tensors straddle these, as they do the real ones. */
#define HANDLE (6 * MiB)
/* Of a product: the weight has DEPTH columns, and the other input TOKENS. */
#define DEPTH 64
#define TOKENS 256
#define TOKEN_BYTES ((size_t)DEPTH * TOKENS * 2)

GB_EMBED_TEXT(torch_ptx, "tests/torch/torch_kernels.ptx");

struct gpu gpu;
u64 litter;

static struct block {
	CUdeviceptr addr;
	size_t size;
	bool cached;
} blocks[MOST_BLOCKS];
static size_t block_count, cut, mapped;
static CUdeviceptr segment, tokens;
static CUfunction kernels[KERNELS];
static u64 last_seed;

static bool uses(const char *allocator)
{
	return !strcmp(case_arg(0), allocator);
}

void framework_start(void)
{
	static const char *const names[KERNELS] = {
		[POINTWISE] = "triton_poi_fused_0",
		[OPTIMISER] = "_ZN2at6native25multi_tensor_apply_kernel",
		[ELEMENTWISE] = "_ZN2at6native18elementwise_kernel",
		[THROUGH_A_TABLE] = "through_a_table",
		[NAMED_AS_ATENS] = "_ZN2at6native18elementwise_kernelI5table",
		[NAMED_AS_INDUCTORS] = "triton_poi_fused_1",
		[BUILD_A_TABLE] = "build_a_table",
	};
	CUmodule module;

	gpu = gpu_open(0);
	gpu_keeping_pool(0);
	tokens = gpu_alloc(TOKEN_BYTES);
	CU(cuModuleLoadData(&module, torch_ptx));
	for (int i = 0; i < KERNELS; i++)
		CU(cuModuleGetFunction(&kernels[i], module, names[i]));
	if (uses("block"))
		segment = gpu_alloc(SEGMENT);
	else if (uses("expandable"))
		CU(cuMemAddressReserve(&segment, SEGMENT + HANDLE, 0, 0, 0));
}

void framework_check(void)
{
	CU(cuCtxSynchronize());
	CHECK(gpu_verdict(&gpu));
}

void framework_stop(void)
{
	framework_check();
	for (size_t i = 0; !segment && i < block_count; i++)
		CU(cuMemFree_v2(blocks[i].addr));
	if (uses("block"))
		CU(cuMemFree_v2(segment));
	if (mapped)
		CU(cuMemUnmap(segment, mapped));
	if (uses("expandable"))
		CU(cuMemAddressFree(segment, SEGMENT + HANDLE));
	CU(cuMemFree_v2(tokens));
	gpu_close(&gpu);
}

static void expand(void)
{
	CUmemGenericAllocationHandle handle;

	for (; mapped < cut; mapped += HANDLE) {
		CU(stand_in_create(cuMemCreate, &handle, HANDLE));
		CU(cuMemMap(segment + mapped, HANDLE, 0, handle, 0));
		CU(gpu_try_access(0, segment + mapped, HANDLE));
		CU(cuMemRelease(handle));
	}
}

static CUdeviceptr get_memory(size_t size)
{
	CUdeviceptr addr = segment + cut;

	cut += size;
	CHECK(!segment || cut <= SEGMENT);
	if (uses("expandable"))
		expand();
	else if (uses("cudaMallocAsync"))
		CU(cuMemAllocAsync(&addr, size, gpu.stream));
	else if (!segment)
		addr = gpu_alloc(size);
	return addr;
}

static void report(const struct block *block)
{
	int64_t size = (int64_t)block->size;

	if (!uses("silent") && !uses("cudaMallocAsync"))
		CHECK_EQ(stand_in_report(block->addr, block->cached ? -size : size),
			 block->cached ? -size : size);
}

struct tensor tensor_empty(size_t size)
{
	struct block *block = blocks;

	while (block < blocks + block_count && !(block->cached && block->size == size))
		block++;
	if (block == blocks + block_count) {
		CHECK(block_count++ < MOST_BLOCKS);
		*block = (struct block){ .addr = get_memory(size), .size = size };
	}
	block->cached = false;
	report(block);
	return (struct tensor){ .addr = block->addr, .size = size };
}

struct tensor tensor_new(size_t size)
{
	struct tensor tensor = tensor_empty(size);

	run(POINTWISE, NULL, &tensor);
	return tensor;
}

void tensor_free(struct tensor tensor)
{
	struct block *block = blocks;

	while (block->addr != tensor.addr)
		block++;
	block->cached = true;
	report(block);
}

size_t tensor_in_ram(struct tensor tensor)
{
	return gpu_bytes_in_ram(tensor.addr, tensor.size);
}

static RELAY(own_relay)

	static CUresult launch(enum kernel kernel, const struct driver_call *call)
{
	if (kernel == POINTWISE)
		return inductor_relay(call);
	if (kernel < THROUGH_A_TABLE)
		return torch_relay(runtime_relay, call);
	return kernel == NAMED_AS_ATENS ? runtime_relay(call) : own_relay(call);
}

void begin_capture(CUstream stream)
{
	CU(torch_relay(runtime_relay, &(struct driver_call){ .capture = cuStreamBeginCapture_v2,
							     .stream = stream }));
}

void run_on(CUstream stream, enum kernel kernel, const struct tensor *input, struct tensor *output)
{
	struct torch_args args = { .wrong = (u32 *)gpu.verdict, .unused = litter };
	void *params[] = { &args };

	if (input) {
		args.input = (const u64 *)input->addr;
		args.input_words = input->size / sizeof(u64);
		args.expected = input->seed;
	}
	if (output) {
		args.output = (u64 *)output->addr;
		args.output_words = output->size / sizeof(u64);
		args.seed = output->seed = ++last_seed;
	}
	CU(launch(kernel, &(struct driver_call){ cuLaunchKernel, NULL, stream, kernels[kernel],
						 TORCH_BLOCKS, TORCH_THREADS, params }));
}

void run(enum kernel kernel, const struct tensor *input, struct tensor *output)
{
	run_on(gpu.stream, kernel, input, output);
}

/* The stand-in for cuBLAS copies the weight to the start of the output. Each stream has its own. */
bool multiply_on(CUstream stream, const struct tensor *weight)
{
	struct tensor output = tensor_empty(UNIT + (stream == gpu.stream ? 1 : 2) * MiB);
	struct blas_handle handle = { .stream = stream };
	int rows = UNIT / 2 / DEPTH;

	CHECK(!cublasGemmEx(&handle, 0, 0, rows, TOKENS, DEPTH, NULL, weight->addr, BLAS_BF16, rows,
			    tokens, BLAS_BF16, DEPTH, NULL, output.addr, 0, rows, 0, 0));
	run_on(stream, POINTWISE, &(struct tensor){ output.addr, UNIT, weight->seed }, NULL);
	tensor_free(output);
	return handle.a != weight->addr;
}

bool multiply(const struct tensor *weight)
{
	return multiply_on(gpu.stream, weight);
}

void load(struct tensor *weights, size_t count)
{
	for (size_t i = 0; i < count; i++)
		weights[i] = tensor_new(UNIT);
}

size_t forward(const struct tensor *weights, size_t count)
{
	size_t copied = 0;

	for (size_t i = 0; i < count; i++)
		copied += multiply(&weights[i]);
	return copied;
}
