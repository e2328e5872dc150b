#include "interpose/describe.h"

static bool rows_overlap(const struct gb_transfer *t, const struct gb_side *side)
{
	return side->addr && ((t->rows > 1 && side->pitch < t->width) ||
			      (t->slices > 1 && side->slice < side->pitch * t->rows));
}

/* A malformed one comes out empty, so that the driver sees it and gives its own error. */
static struct gb_transfer checked(struct gb_transfer t)
{
	if (!t.rows || !t.slices || rows_overlap(&t, &t.dst) || rows_overlap(&t, &t.src))
		t.width = 0;
	return t;
}

static struct gb_request single(struct gb_transfer t)
{
	return (struct gb_request){ .count = 1, .single = checked(t) };
}

static struct gb_side at(CUdeviceptr addr)
{
	return (struct gb_side){ .addr = addr };
}

struct gb_request gb_copy_1d(CUdeviceptr dst, CUdeviceptr src, size_t size)
{
	return single(gb_linear(at(dst), at(src), size));
}

struct gb_request gb_copy_to_array(CUarray dst, size_t offset, CUdeviceptr src, size_t size)
{
	return single(gb_linear((struct gb_side){ .array = dst, .x = offset }, at(src), size));
}

struct gb_request gb_copy_from_array(CUdeviceptr dst, CUarray src, size_t offset, size_t size)
{
	return single(gb_linear(at(dst), (struct gb_side){ .array = src, .x = offset }, size));
}

/* @side comes with its offsets and strides. */
static struct gb_side located(struct gb_side side, int type, const void *host, CUdeviceptr device,
			      CUarray array)
{
	CUdeviceptr base = type == CU_MEMORYTYPE_HOST ? (CUdeviceptr)host : device;

	if (type == CU_MEMORYTYPE_ARRAY)
		side.array = array;
	else if (base && type >= CU_MEMORYTYPE_HOST && type <= CU_MEMORYTYPE_UNIFIED)
		side.addr = base + side.z * side.slice + side.y * side.pitch + side.x;
	return side;
}

#define SIDE(copy, which, slice_rows, depth)                                           \
	located((struct gb_side){ .pitch = (copy)->which##Pitch,                       \
				  .slice = (copy)->which##Pitch * (slice_rows),        \
				  .x = (copy)->which##XInBytes,                        \
				  .y = (copy)->which##Y,                               \
				  .z = (depth) },                                      \
		(copy)->which##MemoryType, (copy)->which##Host, (copy)->which##Device, \
		(copy)->which##Array)

struct gb_request gb_copy_2d(const CUDA_MEMCPY2D *copy)
{
	if (!copy)
		return (struct gb_request){ 0 };
	return single((struct gb_transfer){ .dst = SIDE(copy, dst, 0, 0),
					    .src = SIDE(copy, src, 0, 0),
					    .width = copy->WidthInBytes,
					    .rows = copy->Height,
					    .slices = 1 });
}

struct gb_request gb_copy_3d(const CUDA_MEMCPY3D *copy)
{
	if (!copy)
		return (struct gb_request){ 0 };
	return single((struct gb_transfer){ .dst = SIDE(copy, dst, copy->dstHeight, copy->dstZ),
					    .src = SIDE(copy, src, copy->srcHeight, copy->srcZ),
					    .width = copy->WidthInBytes,
					    .rows = copy->Height,
					    .slices = copy->Depth });
}

struct gb_request gb_copy_batch(const CUdeviceptr *dsts, const CUdeviceptr *srcs,
				const size_t *sizes, size_t count, const CUmemcpyAttributes *attrs,
				const size_t *firsts, size_t attr_count)
{
	return (struct gb_request){
		.count = dsts && srcs && sizes && attrs && firsts && attr_count ? count : 0,
		.dsts = dsts,
		.srcs = srcs,
		.sizes = sizes,
		.attrs = attrs,
		.firsts = firsts,
		.attr_count = attr_count,
	};
}

/* A source that may be read at any time is read in stream order. */
static bool is_fleeting(int order)
{
	return order == CU_MEMCPY_SRC_ACCESS_ORDER_DURING_API_CALL;
}

/* It is a batch of one. */
struct gb_request gb_copy_with_attributes(CUdeviceptr dst, CUdeviceptr src, size_t size,
					  const CUmemcpyAttributes *attr)
{
	struct gb_request request = gb_copy_1d(dst, src, size);

	request.single.batched = true;
	request.single.fleeting = attr && is_fleeting(attr->srcAccessOrder);
	return request;
}

/* With an array, sizes are in that array's elements, which only the driver knows. */
struct gb_request gb_copy_3d_batch(const CUDA_MEMCPY3D_BATCH_OP *ops, size_t count)
{
	struct gb_request request = { .count = ops ? count : 0, .ops = ops };

	for (size_t i = 0; i < request.count; i++)
		if (ops[i].src.type != CU_MEMCPY_OPERAND_TYPE_POINTER ||
		    ops[i].dst.type != CU_MEMCPY_OPERAND_TYPE_POINTER)
			return gb_opaque();
	return request;
}

/* A length of 0 means that the rows, or the slices, are packed. */
static struct gb_side operand(const CUmemcpy3DOperand *operand, const CUextent3D *extent)
{
	size_t pitch = operand->op.ptr.rowLength ? operand->op.ptr.rowLength : extent->width;
	size_t rows = operand->op.ptr.layerHeight ? operand->op.ptr.layerHeight : extent->height;

	return (struct gb_side){ .addr = operand->op.ptr.ptr,
				 .pitch = pitch,
				 .slice = pitch * rows };
}

static struct gb_transfer box(const CUDA_MEMCPY3D_BATCH_OP *op)
{
	return checked((struct gb_transfer){ .dst = operand(&op->dst, &op->extent),
					     .src = operand(&op->src, &op->extent),
					     .width = op->extent.width,
					     .rows = op->extent.height,
					     .slices = op->extent.depth,
					     .batched = true,
					     .fleeting = is_fleeting(op->srcAccessOrder) });
}

static struct gb_transfer listed(const struct gb_request *request, size_t index)
{
	struct gb_transfer t = gb_linear(at(request->dsts[index]), at(request->srcs[index]),
					 request->sizes[index]);
	size_t low = 0, high = request->attr_count;

	while (high - low > 1) {
		size_t middle = (low + high) / 2;

		if (request->firsts[middle] <= index)
			low = middle;
		else
			high = middle;
	}
	t.batched = true;
	t.fleeting = is_fleeting(request->attrs[low].srcAccessOrder);
	return t;
}

struct gb_transfer gb_request_at(const struct gb_request *request, size_t index)
{
	if (request->dsts)
		return listed(request, index);
	return request->ops ? box(&request->ops[index]) : request->single;
}

struct gb_request gb_fill(CUdeviceptr dst, size_t pitch, uint32_t value, size_t unit, size_t width,
			  size_t rows)
{
	bool valid =
		dst % unit == 0 && (rows <= 1 || pitch % unit == 0) && width <= SIZE_MAX / unit;

	for (size_t bytes = unit; bytes < sizeof(value); bytes *= 2)
		value |= value << 8 * bytes;
	return single((struct gb_transfer){ .dst = { .addr = dst, .pitch = pitch },
					    .width = valid ? width * unit : 0,
					    .rows = rows,
					    .slices = 1,
					    .fill = true,
					    .pattern = value });
}

struct gb_request gb_store(CUdeviceptr dst, size_t size)
{
	struct gb_request request = gb_copy_1d(dst, 0, size);

	request.direct = true;
	return request;
}

struct gb_request gb_opaque(void)
{
	return (struct gb_request){ .opaque = true };
}

struct gb_request gb_read_only(void)
{
	return (struct gb_request){ 0 };
}
