/*
 * RAM takes half as long to map as to fill, so it is mapped only once, at the extent's own address.
 * It is the VRAM that gets a second one for the copy.
 *
 * A kernel makes the copies to RAM. While the copy engine makes one, every mapping takes a
 * millisecond, which is thirty times as long as otherwise.
 */
#include "memory/exchange.h"

#include "base/stats.h"
#include "budget/accounts.h"
#include "budget/loans.h"
#include "memory/extent.h"
#include "policy/sizes.h"
#include "tiers/move.h"

enum {
	OUT,
	IN,
	DIGESTS
};

static bool comes_in(const struct gb_extent *extent)
{
	return extent->backing.tier != &gb_tier_vram;
}

bool gb_extent_is_exchangeable(const struct gb_extent *extent)
{
	return extent->region->paged && extent->region->ctx == gb_current_context() &&
	       extent->size <= GB_LARGEST_PAGED;
}

static CUdeviceptr window_at(const struct gb_exchange *exchange, size_t number)
{
	return exchange->base + number % GB_WINDOWS * GB_LARGEST_PAGED;
}

/* This is put off for as long as it can be, because it takes eight times as long beside a copy. */
static void close_window(struct gb_exchange *exchange, size_t number)
{
	struct gb_window *window = &exchange->windows[number % GB_WINDOWS];

	if (window->size)
		gb_tier_vram.unmap(&(struct gb_backing){ .size = window->size },
				   window_at(exchange, number));
	*window = (struct gb_window){ 0 };
}

/* VRAM that is released is not free while it is mapped. */
static bool drop_a_spare(struct gb_exchange *exchange, enum gb_place place)
{
	if (!gb_spare_drop(exchange->dev, place))
		return false;
	for (size_t i = 0; place == GB_VRAM && i < GB_WINDOWS; i++)
		if (exchange->windows[i].spare)
			close_window(exchange, i);
	return true;
}

void gb_exchange_end(struct gb_exchange *exchange)
{
	while (exchange->finished < exchange->started)
		gb_exchange_finish_one(exchange);
	for (size_t i = 0; i < GB_WINDOWS; i++)
		close_window(exchange, i);
	for (size_t i = 0; i < GB_CROSSINGS; i++)
		if (exchange->crossings[i].copied)
			gb_cu.cuEventDestroy_v2(exchange->crossings[i].copied);
	for (size_t i = 0; i < ARRAY_SIZE(exchange->streams); i++)
		if (exchange->streams[i])
			gb_cu.cuStreamDestroy_v2(exchange->streams[i]);
	gb_arena_release(&exchange->sums);
	gb_cu.cuMemAddressFree(exchange->base, GB_WINDOWS * GB_LARGEST_PAGED);
	while (gb_spare_drop(exchange->dev, GB_VRAM))
		;
	gb_spares_yield(exchange->dev, 0);
}

bool gb_exchange_begin(struct gb_exchange *exchange, struct gb_device *dev)
{
	gb_assert_held(GB_RANK_GATE);
	/* For status. Only in a pause is the link sure to be idle. */
	if (!dev->pages)
		gb_ram_speed(dev);
	dev->pages = true;
	*exchange = (struct gb_exchange){ .dev = dev };
	if (gb_cu.cuMemAddressReserve(&exchange->base, GB_WINDOWS * GB_LARGEST_PAGED, dev->granule,
				      0, 0))
		return false;
	for (size_t i = 0; i < ARRAY_SIZE(exchange->streams); i++) {
		if (gb_cu.cuStreamCreate(&exchange->streams[i], CU_STREAM_NON_BLOCKING)) {
			exchange->streams[i] = NULL;
			gb_exchange_end(exchange);
			return false;
		}
	}
	return true;
}

/* For an extent that is in VRAM. Returns all zeros if that fails. */
static struct gb_twin twin_for(struct gb_exchange *exchange, const struct gb_extent *extent)
{
	struct gb_twin twin = gb_extent_twin(extent);
	struct gb_scan scan = { .src = twin.of, .size = extent->size };

	if (!gb_arena_grow(&exchange->sums, exchange->dev, GB_SCAN_BLOCKS * sizeof(twin.sum)))
		return (struct gb_twin){ 0 };
	scan.sums = exchange->sums.base;
	if (gb_scan_launch(&scan, exchange->streams[DIGESTS]) ||
	    gb_scan_result(&scan, exchange->streams[DIGESTS], &twin.sum))
		return (struct gb_twin){ 0 };
	return twin;
}

static bool still_equals(struct gb_exchange *exchange, const struct gb_extent *extent,
			 struct gb_twin twin)
{
	struct gb_twin now = twin.of ? twin_for(exchange, extent) : twin;

	return now.of && now.sum.low == twin.sum.low && now.sum.high == twin.sum.high;
}

/* Gets @crossing memory in @place that is not mapped. Spares of other sizes make way for it. */
static bool get_fresh(struct gb_exchange *exchange, struct gb_crossing *crossing,
		      enum gb_place place, struct gb_twin *twin)
{
	struct gb_device *dev = exchange->dev;
	const struct gb_extent *extent = crossing->extent;
	struct gb_backing *fresh = &crossing->fresh;

	if (gb_spare_take(dev, gb_extent_wish(extent, place), fresh, twin))
		return true;
	while (gb_extent_back_in(extent, place, fresh, crossing->window))
		if (!drop_a_spare(exchange, place))
			return false;
	if (!fresh->tier->unmap(fresh, crossing->window))
		return true;
	gb_unback(dev, fresh, crossing->window);
	return false;
}

static CUresult start_in(const struct gb_crossing *crossing, CUstream stream)
{
	const struct gb_backing *vram = &crossing->fresh;
	CUresult err = vram->tier->map(vram, crossing->window);

	if (err)
		return err;
	err = gb_cu.cuMemcpyAsync(crossing->window, gb_extent_address(crossing->extent), vram->size,
				  stream);
	if (err)
		vram->tier->unmap(vram, crossing->window);
	return err;
}

static CUresult start_out(const struct gb_crossing *crossing, CUstream stream)
{
	const struct gb_backing *vram = &crossing->extent->backing;
	struct gb_scan copy = { crossing->window, vram->size, gb_extent_address(crossing->extent),
				0 };
	CUresult err = vram->tier->map(vram, copy.src);

	if (err)
		return err;
	err = gb_remap(vram, &crossing->fresh, copy.dst);
	if (!err) {
		err = gb_scan_launch(&copy, stream);
		if (err)
			gb_remap(&crossing->fresh, vram, copy.dst);
	}
	if (err)
		vram->tier->unmap(vram, copy.src);
	return err;
}

/* Whichever of its two backings the extent is left without becomes a spare. */
static void settle(struct gb_exchange *exchange, const struct gb_crossing *crossing, bool moved)
{
	struct gb_extent *extent = crossing->extent;
	struct gb_backing unused = moved ? extent->backing : crossing->fresh;
	bool came_in = moved && comes_in(extent);

	if (moved)
		gb_extent_moved(extent, &crossing->fresh);
	gb_spare_put(exchange->dev, &unused,
		     came_in ? twin_for(exchange, extent) : (struct gb_twin){ 0 });
}

static bool leave_uncopied(struct gb_exchange *exchange, const struct gb_crossing *crossing)
{
	struct gb_extent *extent = crossing->extent;
	bool moved = !gb_remap(&extent->backing, &crossing->fresh, gb_extent_address(extent));

	settle(exchange, crossing, moved);
	gb_stats.uncopied_bytes += moved ? extent->size : 0;
	return moved;
}

static bool has_room(const struct gb_exchange *exchange, bool in)
{
	size_t coming = exchange->started - exchange->finished - exchange->leaving;

	return (in ? coming : exchange->leaving) < GB_CROSSINGS / 2;
}

bool gb_exchange_start(struct gb_exchange *exchange, struct gb_extent *extent)
{
	struct gb_crossing *crossing = &exchange->crossings[exchange->started % GB_CROSSINGS];
	bool in = comes_in(extent);
	struct gb_twin twin;
	CUevent event;

	if (!has_room(exchange, in))
		return false;
	if (!crossing->copied && !gb_cu.cuEventCreate(&event, CU_EVENT_DISABLE_TIMING))
		crossing->copied = event;
	crossing->extent = extent;
	crossing->window = window_at(exchange, exchange->started);
	close_window(exchange, exchange->started);
	if (!get_fresh(exchange, crossing, in ? GB_VRAM : GB_RAM, &twin))
		return false;
	if (!in && still_equals(exchange, extent, twin))
		return leave_uncopied(exchange, crossing);
	if ((in ? start_in : start_out)(crossing, exchange->streams[in ? IN : OUT])) {
		settle(exchange, crossing, false);
		return false;
	}
	crossing->recorded =
		crossing->copied &&
		!gb_cu.cuEventRecord(crossing->copied, exchange->streams[in ? IN : OUT]);
	exchange->leaving += !in;
	exchange->started++;
	return true;
}

bool gb_exchange_finish_one(struct gb_exchange *exchange)
{
	const struct gb_crossing *crossing =
		&exchange->crossings[exchange->finished % GB_CROSSINGS];
	struct gb_extent *extent = crossing->extent;
	bool in, moved;

	if (exchange->finished == exchange->started)
		return false;
	in = comes_in(extent);
	moved = (crossing->recorded && !gb_cu.cuEventSynchronize(crossing->copied)) ||
		!gb_cu.cuCtxSynchronize();
	if (in && moved)
		moved = !gb_remap(&extent->backing, &crossing->fresh, gb_extent_address(extent));
	else if (!in && !moved)
		gb_remap(&crossing->fresh, &extent->backing, gb_extent_address(extent));
	exchange->windows[exchange->finished % GB_WINDOWS] =
		(struct gb_window){ extent->size, in != moved };
	settle(exchange, crossing, moved);
	exchange->leaving -= !in;
	exchange->finished++;
	return moved;
}
