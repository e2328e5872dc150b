/* Copies and memsets of every form, at random across the seams of a region, against a model. */
#include <stdlib.h>
#include <string.h>

#include "common/random.h"
#include "common/stall.h"
#include "scenarios/card.h"

#define WINDOW (3 * GRANULE)
#define MOST_OPS 24

/* The first two are in the region: around the edge of its VRAM, and wholly in its RAM. */
enum area {
	SEAM,
	FAR,
	NATIVE,
	PINNED,
	PAGEABLE,
	AREAS
};
enum form {
	MEMSET,
	MEMSET_2D,
	TYPED,
	UNIFIED,
	COPY_2D,
	COPY_3D,
	BATCH,
	BATCH_3D,
	FORMS
};

struct place {
	enum area area;
	size_t at, pitch, height;
};

struct op {
	enum form form;
	struct place dst, src;
	size_t width, rows, slices, unit;
	uint32_t value;
};

static struct {
	struct gpu gpu;
	CUstream stream; /* ordered with the legacy stream, which the blocking forms use */
	CUdeviceptr region, addr[AREAS];
	unsigned char *model[AREAS], found[WINDOW];
	uint64_t random;
} world;

static size_t below(size_t bound)
{
	return random_below(&world.random, bound);
}

static CUdeviceptr last_in_vram(void)
{
	for (CUdeviceptr at = world.region + GRANULE; at < world.region + BIG; at += GRANULE)
		if (gpu_bytes_in_ram(at, GRANULE))
			return at - GRANULE;
	FAIL("nothing is in RAM");
}

static void set_up(void)
{
	void *pinned;

	world.gpu = gpu_open(0);
	world.random = case_number(0);
	CU(cuStreamCreate(&world.stream, 0));
	CU(cuMemHostAlloc(&pinned, WINDOW, 0));
	world.addr[PINNED] = (CUdeviceptr)pinned;
	world.addr[PAGEABLE] = (CUdeviceptr)malloc(WINDOW);
	world.addr[NATIVE] = gpu_alloc(WINDOW);
	world.region = gpu_alloc(BIG);
	gpu_fill(&world.gpu, world.region, BIG, 1);
	CU(cuCtxSynchronize());
	world.addr[SEAM] = last_in_vram() - GRANULE / 2;
	world.addr[FAR] = world.region + BIG - WINDOW - GRANULE / 2;

	for (enum area area = 0; area < AREAS; area++) {
		uint64_t *words = malloc(WINDOW);

		CHECK(words && world.addr[area]);
		for (size_t i = 0; i < WINDOW / sizeof(*words); i++)
			words[i] = random_next(&world.random);
		world.model[area] = (unsigned char *)words;
		CU(cuMemcpy(world.addr[area], (CUdeviceptr)words, WINDOW));
	}
}

static void check_all(void)
{
	CU(cuCtxSynchronize());
	for (enum area area = 0; area < AREAS; area++) {
		CU(cuMemcpy((CUdeviceptr)world.found, world.addr[area], WINDOW));
		if (memcmp(world.found, world.model[area], WINDOW) != 0)
			FAIL("area %d differs from the model", area);
	}
}

/* Somewhere that the shape runs over the edge of a granule, more often than not. */
static struct place place_for(const struct op *op, enum area area)
{
	struct place p = { area, 0, op->width + op->unit * below(40), op->rows + 1 + below(3) };
	size_t reach = ((op->slices - 1) * p.height + op->rows) * p.pitch;
	size_t edge = GRANULE / 2 + below(2) * GRANULE;

	p.at = round_down(min_size(sub_floor(edge, below(reach + 9)), WINDOW - reach), op->unit);
	return p;
}

static struct op random_op(enum form forms, enum area areas)
{
	struct op op = { below(forms), .rows = 1, .slices = 1, .unit = 1 };
	enum area inside = below(2), other = (inside + 1 + below(areas - 1)) % areas;
	bool flat = op.form == MEMSET || op.form == TYPED || op.form == UNIFIED || op.form == BATCH;
	bool inward = op.form <= MEMSET_2D || below(2);

	if (op.form <= MEMSET_2D)
		op.unit = (size_t)1 << below(3);
	op.value = (uint32_t)random_next(&world.random);
	op.width = op.unit * (1 + below((below(2) ? 40 : flat ? 2 * GRANULE : 9000) / op.unit));
	if (!flat)
		op.rows = 1 + below(60);
	if (op.form == COPY_3D || op.form == BATCH_3D)
		op.slices = 1 + below(6);
	op.dst = place_for(&op, inward ? inside : other);
	op.src = place_for(&op, inward ? other : inside);
	return op;
}

static void apply_to_model(const struct op *op)
{
	for (size_t z = 0; z < op->slices; z++) {
		for (size_t y = 0; y < op->rows; y++) {
			const struct place *d = &op->dst, *s = &op->src;
			unsigned char *to =
				world.model[d->area] + d->at + (z * d->height + y) * d->pitch;

			if (op->form > MEMSET_2D)
				memcpy(to,
				       world.model[s->area] + s->at +
					       (z * s->height + y) * s->pitch,
				       op->width);
			for (size_t x = 0; op->form <= MEMSET_2D && x < op->width; x += op->unit)
				memcpy(to + x, &op->value, op->unit);
		}
	}
}

static CUdeviceptr address(const struct place *p)
{
	return world.addr[p->area] + p->at;
}

static int type_of(const struct place *p)
{
	return p->area >= PINNED ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
}

/* The blocking form of a call if there is no stream. */
#define CALL(sync, async, ...) (stream ? async(__VA_ARGS__, stream) : sync(__VA_ARGS__))

static CUresult issue_memset(const struct op *op, CUstream stream)
{
	size_t count = op->width / op->unit, pitch = op->dst.pitch;
	CUdeviceptr dst = address(&op->dst);

#define EITHER(bits)                                                                           \
	(op->form == MEMSET ?                                                                  \
		 CALL(cuMemsetD##bits##_v2, cuMemsetD##bits##Async, dst, op->value, count) :   \
		 CALL(cuMemsetD2D##bits##_v2, cuMemsetD2D##bits##Async, dst, pitch, op->value, \
		      count, op->rows))

	if (op->unit == 1)
		return EITHER(8);
	return op->unit == 2 ? EITHER(16) : EITHER(32);
}

static CUresult issue_typed(const struct op *op, CUstream stream)
{
	CUdeviceptr dst = address(&op->dst), src = address(&op->src);

	if (op->src.area >= PINNED)
		return CALL(cuMemcpyHtoD_v2, cuMemcpyHtoDAsync_v2, dst, (void *)src, op->width);
	if (op->dst.area >= PINNED)
		return CALL(cuMemcpyDtoH_v2, cuMemcpyDtoHAsync_v2, (void *)dst, src, op->width);
	return CALL(cuMemcpyDtoD_v2, cuMemcpyDtoDAsync_v2, dst, src, op->width);
}

/* From one row before the start, so that the offsets are used. */
#define SIDE(which)                                                     \
	.which##MemoryType = type_of(&op->which), .which##Y = 1,        \
	.which##Host = (void *)(address(&op->which) - op->which.pitch), \
	.which##Device = address(&op->which) - op->which.pitch, .which##Pitch = op->which.pitch

static CUresult issue_2d(const struct op *op, CUstream stream)
{
	CUDA_MEMCPY2D copy = { SIDE(src), SIDE(dst), .WidthInBytes = op->width,
			       .Height = op->rows };

	return CALL(cuMemcpy2DUnaligned_v2, cuMemcpy2DAsync_v2, &copy);
}

static CUresult issue_3d(const struct op *op, CUstream stream)
{
	CUDA_MEMCPY3D copy = { SIDE(src),
			       SIDE(dst),
			       .srcHeight = op->src.height,
			       .dstHeight = op->dst.height,
			       .WidthInBytes = op->width,
			       .Height = op->rows,
			       .Depth = op->slices };

	return CALL(cuMemcpy3D_v2, cuMemcpy3DAsync_v2, &copy);
}

static CUmemcpy3DOperand operand(const struct place *p)
{
	return (CUmemcpy3DOperand){ CU_MEMCPY_OPERAND_TYPE_POINTER,
				    .op.ptr = { address(p), p->pitch, p->height, { 0 } } };
}

/* A batch of one can be made with the calls that CUDA 13.2 adds for that. */
static bool with_attributes;

static CUresult issue_batch(const struct op *op)
{
	CUDA_MEMCPY3D_BATCH_OP box = { operand(&op->src),
				       operand(&op->dst),
				       { op->width, op->rows, op->slices },
				       CU_MEMCPY_SRC_ACCESS_ORDER_STREAM,
				       0 };
	CUdeviceptr dst = address(&op->dst), src = address(&op->src);
	CUmemcpyAttributes attributes = { .srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_STREAM };
	size_t size = op->width, first = 0;

	if (with_attributes && op->form == BATCH_3D)
		return cuMemcpy3DWithAttributesAsync(&box, 0, world.stream);
	if (with_attributes)
		return cuMemcpyWithAttributesAsync(dst, src, size, &attributes, world.stream);
	if (op->form == BATCH_3D)
		return cuMemcpy3DBatchAsync_v2(1, &box, 0, world.stream);
	return cuMemcpyBatchAsync_v2(&dst, &src, &size, 1, &attributes, &first, 1, world.stream);
}

static void issue(const struct op *op, CUstream stream)
{
	CUresult err;

	if (op->form <= MEMSET_2D)
		err = issue_memset(op, stream);
	else if (op->form == TYPED)
		err = issue_typed(op, stream);
	else if (op->form == UNIFIED)
		err = CALL(cuMemcpy, cuMemcpyAsync, address(&op->dst), address(&op->src),
			   op->width);
	else if (op->form == COPY_2D)
		err = issue_2d(op, stream);
	else
		err = op->form == COPY_3D ? issue_3d(op, stream) : issue_batch(op);
	if (err)
		FAIL("form %d, from area %d to %d, %zu x %zu x %zu: error %d", op->form,
		     op->src.area, op->dst.area, op->width, op->rows, op->slices, err);
}

static void live(void)
{
	int version;

	set_up();
	CU(cuDriverGetVersion(&version));
	for (int i = 0; i < 300; i++) {
		struct op op = random_op(version >= 13000 ? FORMS : BATCH, AREAS);

		issue(&op, below(2) ? world.stream : NULL);
		/* A batch uses pageable memory in stream order, and the other forms need not. */
		if (op.form >= BATCH)
			CU(cuStreamSynchronize(world.stream));
		apply_to_model(&op);
		if (i % 30 == 29)
			check_all();
	}
}

/* CUDA may wait for pageable memory, but not in a batch. One in VRAM is left to the driver. */
static bool may_wait(const struct op *op)
{
	return op->form > MEMSET_2D && (op->src.area == PAGEABLE || op->dst.area == PAGEABLE) &&
	       (op->form < BATCH || op->src.area == SEAM || op->dst.area == SEAM);
}

/* In the context that owns the region, and then in one that has not loaded the shim's kernel. */
static void stalled(void)
{
	CUcontext other;

	set_up();
	for (int round = 0; round < 6; round++) {
		if (round == 3) {
			CU(cuCtxCreate_v2(&other, 0, world.gpu.dev));
			CU(cuStreamCreate(&world.stream, 0));
		}
		stall_begin(world.stream);
		for (int i = 0; i < 60; i++) {
			struct op op = random_op(FORMS, AREAS);

			if (may_wait(&op))
				continue;
			issue(&op, world.stream);
			apply_to_model(&op);
		}
		stall_finish(world.stream);
		check_all();
	}
}

static void replay(CUgraphExec graph, const struct op *ops)
{
	CU(cuGraphLaunch(graph, world.stream));
	for (size_t i = 0; i < MOST_OPS; i++)
		apply_to_model(&ops[i]);
	check_all();
}

/* Hot allocations push the seam back past the window, and their release brings it forward. */
static void replayed_over(enum area areas, bool must_move)
{
	struct op ops[MOST_OPS];
	CUdeviceptr hot[3];
	CUgraphExec graph;

	set_up();
	CU(cuStreamBeginCapture_v2(world.stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
	for (size_t i = 0; i < MOST_OPS; i++) {
		ops[i] = random_op(BATCH, areas);
		issue(&ops[i], world.stream);
	}
	graph = gpu_instantiate(world.stream);
	replay(graph, ops);

	for (size_t i = 0; i < ARRAY_SIZE(hot); i++)
		hot[i] = gpu_alloc(HOT);
	CHECK(!must_move || gpu_bytes_in_ram(world.addr[SEAM], WINDOW) == WINDOW);
	replay(graph, ops);

	for (size_t i = 0; i < ARRAY_SIZE(hot); i++)
		CU(cuMemFree_v2(hot[i]));
	replay(graph, ops);
	CHECK(gpu_bytes_in_ram(world.addr[SEAM], WINDOW) < WINDOW);
}

static void replayed(void)
{
	replayed_over(PAGEABLE, true);
}

/* Only the driver's own nodes reach pageable memory, and they may hold extents where they are. */
static void replayed_with_pageable(void)
{
	replayed_over(AREAS, false);
}

/* The simulator runs nothing until something waits, and the CPU can look at its memory. */
static void asynchronous(void)
{
	set_up();
	CU(cuCtxSynchronize());
	CU(cuMemcpyHtoDAsync_v2(world.addr[FAR], (void *)world.addr[PINNED], KiB, world.stream));
	CU(cuMemcpyDtoDAsync_v2(world.addr[FAR] + KiB, world.addr[FAR] + MiB, KiB, world.stream));
	CU(cuMemsetD8_v2(world.addr[FAR] + 2 * KiB, 0, KiB));
	CHECK(!memcmp((void *)world.addr[FAR], world.model[FAR], 3 * KiB));
	CU(cuCtxSynchronize());
	CHECK(!memcmp((void *)world.addr[FAR], world.model[PINNED], KiB));
}

/* A kernel would fault on each of these, and take the context with it. */
static void refused(void)
{
	CUdeviceptr end;

	set_up();
	end = world.region + BIG;
	CHECK_EQ(cuMemsetD8_v2(end - KiB, 0, 2 * KiB), CUDA_ERROR_INVALID_VALUE);
	CHECK_EQ(cuMemsetD32_v2(world.addr[FAR] + 2, 0, 4), CUDA_ERROR_INVALID_VALUE);
	CHECK_EQ(cuMemsetD2D8_v2(world.addr[FAR], 8, 0, 16, 2), CUDA_ERROR_INVALID_VALUE);
	CHECK_EQ(cuMemcpyDtoD_v2(world.addr[NATIVE], end - KiB, 2 * KiB), CUDA_ERROR_INVALID_VALUE);
	CHECK_EQ(cuMemcpyDtoD_v2(world.addr[NATIVE] + WINDOW - 8, world.addr[FAR], KiB),
		 CUDA_ERROR_INVALID_VALUE);
	CHECK_EQ(cuMemcpyDtoD_v2(world.addr[FAR], 0, KiB), CUDA_ERROR_INVALID_VALUE);
	check_all();
}

/* The simulator lacks them. */
#pragma weak cuMemcpyAtoD_v2
#pragma weak cuMemcpyDtoA_v2

static CUarray make_array(size_t width, size_t height)
{
	struct {
		size_t width, height;
		int format;
		unsigned int channels;
	} bytes = { width, height, 1, 1 };
	CUresult (*create)(CUarray *, const void *) = gpu_unhooked("cuArrayCreate_v2");
	CUarray array;

	CU(create(&array, &bytes));
	return array;
}

static void arrays(void)
{
	const size_t width = 3000, rows = 1000, edge = GRANULE / 2;
	CUDA_MEMCPY2D in = { .srcMemoryType = CU_MEMORYTYPE_DEVICE,
			     .srcPitch = width,
			     .dstMemoryType = CU_MEMORYTYPE_ARRAY,
			     .WidthInBytes = width,
			     .Height = rows };
	CUDA_MEMCPY2D out = { .srcMemoryType = CU_MEMORYTYPE_ARRAY,
			      .dstPitch = width,
			      .dstMemoryType = CU_MEMORYTYPE_DEVICE,
			      .WidthInBytes = width,
			      .Height = rows };
	CUarray line;

	if (on_simulator())
		skip_case("the simulator has no arrays");
	set_up();
	in.srcDevice = world.addr[SEAM] + MiB;
	out.dstDevice = world.addr[FAR];
	in.dstArray = out.srcArray = make_array(width, rows);
	CU(cuMemcpy2DAsync_v2(&in, world.stream));
	CU(cuMemcpy2DAsync_v2(&out, world.stream));
	memcpy(world.model[FAR], world.model[SEAM] + MiB, width * rows);
	check_all();

	line = make_array(width, 0);
	CU(cuMemcpyDtoA_v2(line, 8, world.addr[FAR] + edge - 100, 500));
	CU(cuMemcpyAtoD_v2(world.addr[SEAM] + edge + GRANULE - 200, line, 8, 500));
	memcpy(world.model[SEAM] + edge + GRANULE - 200, world.model[FAR] + edge - 100, 500);
	check_all();
}

static void live_with_attributes(void)
{
	with_attributes = true;
	live();
}

static const struct test_case cases[] = {
	CASE(live),    CASE(replayed), CASE(replayed_with_pageable), CASE(asynchronous),
	CASE(refused), CASE(arrays),   CASE(live_with_attributes),   CASE(stalled),
};

TEST_MAIN(cases)
