#include "memory/transfer.h"

#include "budget/accounts.h"
#include "cuda/captures.h"
#include "memory/disk_transfer.h"
#include "memory/extent.h"
#include "memory/relay.h"
#include "memory/vmm_mappings.h"
#include "tiers/move.h"
#include "tiers/registered.h"

/* The driver returns at once from a copy of pageable memory only if that is smaller than this. */
#define MOST_SET_ASIDE (4 * MiB)

/* One side of a transfer, and what is known of its memory. */
struct end {
	struct gb_side side;
	struct gb_region *region; /* or NULL */
	bool host;
	CUdeviceptr for_kernel; /* the address by which a kernel can reach all of it, or 0 */
};

/* Saturates, so that an absurd transfer is too large for any allocation. */
static struct gb_range range_of(const struct gb_transfer *t, const struct gb_side *side)
{
	unsigned __int128 reach = (unsigned __int128)(t->slices - 1) * side->slice;

	if (!side->addr || !t->width || !t->rows || !t->slices)
		return (struct gb_range){ 0 };
	if (reach < SIZE_MAX)
		reach += (unsigned __int128)(t->rows - 1) * side->pitch + t->width;
	return (struct gb_range){ side->addr, reach < SIZE_MAX ? (size_t)reach : SIZE_MAX };
}

struct gb_range gb_transfer_written(const struct gb_transfer *t)
{
	return range_of(t, &t->dst);
}

static bool is_captured(CUstream stream)
{
	return gb_any_capture_open() && gb_stream_capturing(stream);
}

/* The first extent that @range touches, and the one after the last. */
static struct gb_region *extents_of(struct gb_range range, struct gb_extent **first,
				    struct gb_extent **end)
{
	struct gb_region *region = range.size ? gb_region_find(range.start) : NULL;
	size_t offset;

	if (!region)
		return NULL;
	offset = range.start - region->range.start;
	*first = gb_extent_at(region, offset);
	*end = gb_extent_at(region,
			    offset + min_size(range.size, region->range.size - offset) - 1) +
	       1;
	return region;
}

static void mark_in_graph(struct gb_range range)
{
	struct gb_extent *extent, *end;

	if (!extents_of(range, &extent, &end))
		return;
	for (; extent < end; extent++)
		if (!atomic_exchange(&extent->keeps_kind, true))
			extent->region->dev->ranking_is_stale = true;
}

void gb_transfer_note_node(struct gb_range range, CUstream stream)
{
	if (is_captured(stream))
		mark_in_graph(range);
}

/*
 * In a graph a kernel is better even before any extent is registered, as it leaves them free to
 * move. In a batch, driver 580 copies between pageable memory and its own RAM with the CPU, which
 * has no mapping of that RAM, and crashes.
 */
static bool is_awkward(struct gb_range range, bool captured, bool batched)
{
	struct gb_extent *extent, *end;
	struct gb_region *region = extents_of(range, &extent, &end);
	struct gb_vmm_mapping mapping;

	if (!region)
		return batched && gb_vmm_mapping_find(range, &mapping);
	for (; extent < end; extent++)
		if (extent->backing.tier->registered ||
		    (batched && extent->backing.tier == &gb_tier_driver))
			return true;
	return captured && region->dev->expects_registered;
}

bool gb_transfer_needs_help(const struct gb_transfer *t, CUstream stream)
{
	struct gb_range dst, src;
	bool captured;

	if (!t->batched && !gb_registered_any() && !gb_any_capture_open() && !gb_accounts.disk.now)
		return false;
	dst = range_of(t, &t->dst);
	src = range_of(t, &t->src);
	if (gb_disk_touched(dst) || gb_disk_touched(src))
		return true;
	captured = is_captured(stream);
	if (is_awkward(dst, captured, t->batched) || is_awkward(src, captured, t->batched))
		return true;
	if (captured) {
		mark_in_graph(dst);
		mark_in_graph(src);
	}
	return false;
}

static bool holds(struct gb_range whole, struct gb_range part)
{
	return gb_range_has(whole, part.start) &&
	       part.size <= whole.size - (part.start - whole.start);
}

/* For memory outside the regions. What the driver does not know is pageable. */
static CUresult ask_driver(struct end *end, struct gb_range range, CUdevice dev)
{
	CUpointer_attribute attrs[] = { CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
					CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
					CU_POINTER_ATTRIBUTE_DEVICE_POINTER,
					CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
					CU_POINTER_ATTRIBUTE_RANGE_SIZE };
	struct gb_range whole = { 0 };
	CUdeviceptr on_gpu = 0;
	int type = 0, ordinal = -1;
	void *data[] = { &type, &ordinal, &on_gpu, &whole.start, &whole.size };
	CUresult err = gb_cu.cuPointerGetAttributes(ARRAY_SIZE(attrs), attrs, data, range.start);
	struct gb_vmm_mapping mapping;

	if (gb_vmm_mapping_find(range, &mapping)) {
		type = CU_MEMORYTYPE_DEVICE;
		ordinal = mapping.dev;
		on_gpu = range.start;
	}
	end->host = type != CU_MEMORYTYPE_DEVICE;
	/* Past the end a kernel would fault, where the driver returns an error. */
	if (holds(whole, range) && (end->host || ordinal == dev))
		end->for_kernel = on_gpu;
	return err;
}

static CUresult identify(struct end *end, const struct gb_transfer *t, const struct gb_side *side,
			 CUdevice dev)
{
	struct gb_range range = range_of(t, side);

	*end = (struct end){ .side = *side };
	if (!range.size)
		return side->array ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
	end->region = gb_region_find(range.start);
	if (!end->region)
		return ask_driver(end, range, dev);
	if (end->region->dev->ordinal == dev)
		end->for_kernel = range.start;
	return holds(end->region->range, range) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

static CUresult by_kernel(const struct gb_transfer *t, CUdeviceptr dst, CUdeviceptr src,
			  CUstream stream)
{
	struct gb_move move = { { dst, t->dst.pitch, t->dst.slice },
				{ src, t->src.pitch, t->src.slice },
				t->width,
				t->rows,
				t->slices,
				t->pattern };

	return gb_move_launch(&move, stream);
}

/* A part of one slice that lies within one extent on each side. */
struct box {
	size_t x, y, z, width, rows;
};

static CUdeviceptr corner(const struct end *end, struct box box)
{
	const struct gb_side *side = &end->side;

	return side->array ? 0 : side->addr + box.z * side->slice + box.y * side->pitch + box.x;
}

#define SET_SIDE(copy, which, end, box)                                         \
	do {                                                                    \
		(copy).which##Pitch = max_size((end)->side.pitch, (box).width); \
		(copy).which##Height = (box).rows;                              \
		if ((end)->side.array) {                                        \
			(copy).which##MemoryType = CU_MEMORYTYPE_ARRAY;         \
			(copy).which##Array = (end)->side.array;                \
			(copy).which##XInBytes = (end)->side.x + (box).x;       \
			(copy).which##Y = (end)->side.y + (box).y;              \
			(copy).which##Z = (end)->side.z + (box).z;              \
		} else if ((end)->host) {                                       \
			(copy).which##MemoryType = CU_MEMORYTYPE_HOST;          \
			(copy).which##Host = (void *)corner(end, box);          \
		} else {                                                        \
			(copy).which##MemoryType = CU_MEMORYTYPE_DEVICE;        \
			(copy).which##Device = corner(end, box);                \
		}                                                               \
	} while (0)

static CUresult copy_box(const struct end *dst, const struct end *src, struct box box,
			 CUstream stream)
{
	CUDA_MEMCPY3D copy = { .WidthInBytes = box.width, .Height = box.rows, .Depth = 1 };
	CUdeviceptr to = corner(dst, box), from = corner(src, box);

	gb_transfer_note_node((struct gb_range){ to, 1 }, stream);
	gb_transfer_note_node((struct gb_range){ from, 1 }, stream);

	if (box.rows > 1 || !to || !from) {
		SET_SIDE(copy, dst, dst, box);
		SET_SIDE(copy, src, src, box);
		return gb_cu.cuMemcpy3DAsync_v2(&copy, stream);
	}
	if (dst->host == src->host)
		return gb_cu.cuMemcpyAsync(to, from, box.width, stream);
	if (src->host)
		return gb_cu.cuMemcpyHtoDAsync_v2(to, (const void *)from, box.width, stream);
	return gb_cu.cuMemcpyDtoHAsync_v2((void *)to, from, box.width, stream);
}

/* A @pattern that repeats in smaller units may be for an address and a width that only they fit. */
static CUresult fill_box(const struct end *dst, uint32_t pattern, struct box box, CUstream stream)
{
	size_t pitch = box.rows > 1 ? dst->side.pitch : box.width;
	CUdeviceptr to = corner(dst, box);

	gb_transfer_note_node((struct gb_range){ to, 1 }, stream);
	if (pattern >> 16 != (uint16_t)pattern)
		return gb_cu.cuMemsetD2D32Async(to, pitch, pattern, box.width / 4, box.rows,
						stream);
	if (pattern >> 24 != (uint8_t)pattern)
		return gb_cu.cuMemsetD2D16Async(to, pitch, (uint16_t)pattern, box.width / 2,
						box.rows, stream);
	return gb_cu.cuMemsetD2D8Async(to, pitch, (uint8_t)pattern, box.width, box.rows, stream);
}

/* Bytes from the box's corner to the end of its extent. Those on disk count as one. */
static size_t room_at(const struct end *end, struct box box)
{
	size_t offset = corner(end, box) - end->region->range.start;
	const struct gb_extent *extent = gb_extent_at(end->region, offset);

	while (gb_extent_on_disk(extent) && extent->offset + extent->size < offset + box.width &&
	       gb_extent_on_disk(extent + 1))
		extent++;
	return extent->offset + extent->size - offset;
}

/* Cuts @box down to what lies in one extent of @end: whole rows if any do, else part of one. */
static void trim(struct box *box, const struct end *end)
{
	size_t room;

	if (!end->region)
		return;
	room = room_at(end, *box);
	if (room < box->width) {
		box->width = room;
		box->rows = 1;
	} else if (box->rows > 1) {
		box->rows = min_size(box->rows - 1, (room - box->width) / end->side.pitch) + 1;
	}
}

static struct gb_relay_end relay_end(const struct end *end, struct box box)
{
	struct gb_relay_end out = { GB_RELAY_DEVICE, corner(end, box), end->side.pitch, NULL };
	const struct gb_extent *extent;

	if (!end->region) {
		if (end->host)
			out.kind = end->for_kernel ? GB_RELAY_PINNED : GB_RELAY_PAGEABLE;
		else if (!end->side.addr && !end->side.array)
			out.kind = GB_RELAY_PATTERN;
		return out;
	}
	extent = gb_extent_at(end->region, out.at - end->region->range.start);
	if (gb_extent_on_disk(extent))
		return (struct gb_relay_end){ GB_RELAY_DISK, out.at - end->region->range.start,
					      out.pitch, end->region->pager };
	if (extent->backing.tier->registered)
		out.kind = GB_RELAY_PINNED;
	return out;
}

static CUresult relay_box(struct gb_relay relay, const struct end *dst, const struct end *src,
			  struct box box)
{
	relay.dst = relay_end(dst, box);
	relay.src = relay_end(src, box);
	relay.width = box.width;
	relay.rows = box.rows;
	if (dst->region && dst->region->layout && gb_relay_in_parallel(&relay))
		return CUDA_SUCCESS;
	return gb_relay_is_needed(&relay) ? gb_relay_run(&relay) :
					    copy_box(dst, src, box, relay.stream);
}

/* Without a @relay, the driver copies or fills every piece. */
static CUresult in_pieces(const struct gb_transfer *t, const struct end *dst, const struct end *src,
			  CUstream stream, const struct gb_relay *relay)
{
	CUresult err = CUDA_SUCCESS;

	for (struct box box = { 0 }; !err && box.z < t->slices;) {
		box.width = t->width - box.x;
		box.rows = box.x ? 1 : t->rows - box.y;
		trim(&box, dst);
		trim(&box, src);
		if (relay)
			err = relay_box(*relay, dst, src, box);
		else if (t->fill)
			err = fill_box(dst, t->pattern, box, stream);
		else
			err = copy_box(dst, src, box, stream);

		box.x = (box.x + box.width) % t->width;
		if (!box.x)
			box.y = (box.y + box.rows) % t->rows;
		box.z += !box.x && !box.y;
	}
	return err;
}

static CUresult by_relay(const struct gb_transfer *t, const struct end *dst, const struct end *src,
			 CUstream stream, bool blocking)
{
	struct gb_relay relay = { .pattern = t->pattern, .stream = stream };
	CUstreamCaptureMode mode;
	CUcontext ctx;
	CUresult err;

	relay.fleeting = src->host && (t->batched ? t->fleeting : !src->for_kernel);
	relay.may_wait = blocking || (dst->host && !dst->for_kernel && !t->batched) ||
			 (relay.fleeting && t->width * t->rows * t->slices > MOST_SET_ASIDE);
	err = gb_cu.cuStreamGetCtx(stream, &ctx);
	if (!err)
		err = gb_cu.cuCtxPushCurrent_v2(ctx);
	if (err)
		return err;
	mode = gb_relax_capture_mode();
	err = in_pieces(t, dst, src, stream, &relay);
	gb_restore_capture_mode(mode);
	gb_pop_context();
	return err;
}

/* Without the kernel, a graph can have only the driver's nodes. */
static CUresult in_graph(const struct gb_transfer *t, const struct end *dst, const struct end *src,
			 CUstream stream)
{
	if (t->fleeting)
		return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
	/* A region need not be mapped for another GPU. */
	if (t->fill && !dst->for_kernel)
		return CUDA_ERROR_INVALID_VALUE;
	return in_pieces(t, dst, src, stream, NULL);
}

CUresult gb_transfer_run(const struct gb_transfer *t, CUstream stream, bool blocking)
{
	bool on_disk =
		gb_disk_touched(range_of(t, &t->dst)) || gb_disk_touched(range_of(t, &t->src));
	bool captured = is_captured(stream);
	struct end dst, src = { 0 };
	CUdevice dev;
	CUresult err = gb_cu.cuCtxGetDevice(&dev);

	if (!err)
		err = identify(&dst, t, &t->dst, dev);
	if (!err && !t->fill)
		err = identify(&src, t, &t->src, dev);
	if (err)
		return err;
	if (on_disk && (captured || t->dst.array || t->src.array))
		return gb_disk_refuse(captured ? "a copy or memset in a graph" :
						 "a copy with an array");

	/* Only the host's memory can be set aside, so any other that is fleeting is waited for. */
	blocking = (blocking && (dst.host || src.host)) || (t->fleeting && !src.host);
	if (!on_disk && dst.for_kernel && (t->fill || src.for_kernel) &&
	    !(t->fleeting && src.host) && gb_move_is_loaded())
		err = by_kernel(t, dst.for_kernel, src.for_kernel, stream);
	else if (captured)
		err = in_graph(t, &dst, &src, stream);
	else
		err = by_relay(t, &dst, &src, stream, blocking);
	return !err && blocking ? gb_cu.cuStreamSynchronize(stream) : err;
}

/*
 * The copy engine reads RAM faster than a kernel, but in a graph it holds the extent where it is.
 * That is for as long as the graph lives if the extent is registered (see balance/graphs.h).
 */
static CUresult fetch_from(struct gb_extent *extent, CUdeviceptr dst, CUdeviceptr src, size_t size,
			   CUstream stream)
{
	struct gb_device *dev = extent->region->dev;
	bool held = extent->backing.tier->registered && is_captured(stream);

	if ((extent->backing.tier == &gb_tier_vram || (held && dev->graphs_in_the_way)) &&
	    gb_move_is_loaded())
		return by_kernel(&(struct gb_transfer){ .width = size, .rows = 1, .slices = 1 },
				 dst, src, stream);
	if (held) {
		extent->staged_by_graph = true;
		dev->holding_epoch = gb_capture_epoch() + 1;
	} else {
		gb_transfer_note_node((struct gb_range){ src, 1 }, stream);
	}
	return gb_cu.cuMemcpyAsync(dst, src, size, stream);
}

CUresult gb_transfer_fetch(CUdeviceptr dst, CUdeviceptr src, size_t size, CUstream stream)
{
	struct gb_transfer t =
		gb_linear((struct gb_side){ .addr = dst }, (struct gb_side){ .addr = src }, size);
	const struct gb_region *region;
	CUresult err = CUDA_SUCCESS;

	if (!gb_transfer_needs_help(&t, stream))
		return gb_cu.cuMemcpyDtoDAsync_v2(dst, src, size, stream);
	if (gb_disk_touched((struct gb_range){ src, size }))
		return gb_transfer_run(&t, stream, false);

	region = gb_region_find(src);
	for (size_t done = 0, part; !err && done < size; done += part) {
		size_t offset = src + done - region->range.start;
		struct gb_extent *extent = gb_extent_at(region, offset);

		part = min_size(size - done, extent->offset + extent->size - offset);
		err = fetch_from(extent, dst + done, src + done, part, stream);
	}
	return err;
}
