/*
 * RAM takes half as long to map as to fill, so it is mapped only once, at the extent's own address.
 * It is the VRAM that gets a second one for the copy.
 */
#include "memory/exchange.h"

#include "budget/accounts.h"
#include "budget/loans.h"
#include "budget/spares.h"
#include "memory/extent.h"

/* The slack holds so many, so the first wave can come in before anything has left. */
#define WAVE_EXTENTS 4
/* An expandable segment's pieces have 20 MiB, whatever the size of the shim's own. */
#define LEAST_WAVE (40 * MiB)

static bool comes_in(const struct gb_extent *extent)
{
	return extent->backing.tier != &gb_tier_vram;
}

static CUdeviceptr address_of(const struct gb_extent *extent)
{
	return extent->region->range.start + extent->offset;
}

void gb_exchange_end(struct gb_exchange *exchange)
{
	for (size_t i = 0; i < ARRAY_SIZE(exchange->streams); i++)
		if (exchange->streams[i])
			gb_cu.cuStreamDestroy_v2(exchange->streams[i]);
	gb_cu.cuMemAddressFree(exchange->windows, 2 * exchange->wave);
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
	*exchange = (struct gb_exchange){
		.dev = dev,
		.wave = round_up(max_size(WAVE_EXTENTS * dev->extent, LEAST_WAVE), dev->granule),
	};
	if (gb_cu.cuMemAddressReserve(&exchange->windows, 2 * exchange->wave, dev->granule, 0, 0))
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

bool gb_exchange_suits(const struct gb_exchange *exchange, const struct gb_extent *extent)
{
	return extent->region->paged && extent->region->ctx == gb_current_context() &&
	       extent->size <= exchange->wave;
}

/* Gets @crossing memory in @place that is not mapped. Spares of other sizes make way for it. */
static bool get_fresh(struct gb_device *dev, struct gb_crossing *crossing, enum gb_place place)
{
	const struct gb_extent *extent = crossing->extent;
	struct gb_backing *fresh = &crossing->fresh;

	if (gb_spare_take(dev, place, extent->size, !extent->keeps_kind, fresh))
		return true;
	while (gb_extent_back_in(extent, place, fresh, crossing->window))
		if (!gb_spare_drop(dev, place))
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
	err = gb_cu.cuMemcpyAsync(crossing->window, address_of(crossing->extent), vram->size,
				  stream);
	if (err)
		vram->tier->unmap(vram, crossing->window);
	return err;
}

static CUresult start_out(const struct gb_crossing *crossing, CUstream stream)
{
	const struct gb_backing *vram = &crossing->extent->backing;
	CUdeviceptr addr = address_of(crossing->extent);
	CUresult err = vram->tier->map(vram, crossing->window);

	if (err)
		return err;
	err = gb_remap(vram, &crossing->fresh, addr);
	if (!err) {
		err = gb_cu.cuMemcpyAsync(addr, crossing->window, vram->size, stream);
		if (err)
			gb_remap(&crossing->fresh, vram, addr);
	}
	if (err)
		vram->tier->unmap(vram, crossing->window);
	return err;
}

bool gb_exchange_add(struct gb_exchange *exchange, struct gb_extent *extent)
{
	struct gb_crossing *crossing = &exchange->crossings[exchange->count];
	bool in = comes_in(extent);

	/* Half of a wave is kept for those that leave, which are added second. */
	if (exchange->count >= GB_WAVE_MOVES / (in ? 2 : 1) ||
	    exchange->bytes[in] + extent->size > exchange->wave)
		return false;
	crossing->extent = extent;
	crossing->window = exchange->windows + exchange->bytes[0] + exchange->bytes[1];
	if (!get_fresh(exchange->dev, crossing, in ? GB_VRAM : GB_RAM))
		return false;
	if ((in ? start_in : start_out)(crossing, exchange->streams[in])) {
		gb_spare_put(exchange->dev, &crossing->fresh);
		return false;
	}
	exchange->bytes[in] += extent->size;
	exchange->count++;
	return true;
}

static bool finish(struct gb_device *dev, const struct gb_crossing *crossing, bool copied)
{
	struct gb_extent *extent = crossing->extent;
	struct gb_backing old = extent->backing;
	bool in = comes_in(extent), moved = copied;

	gb_tier_vram.unmap(in ? &crossing->fresh : &old, crossing->window);
	if (in && copied)
		moved = !gb_remap(&old, &crossing->fresh, address_of(extent));
	else if (!in && !copied)
		gb_remap(&crossing->fresh, &old, address_of(extent));
	if (moved)
		gb_extent_moved(extent, &crossing->fresh);
	gb_spare_put(dev, moved ? &old : &crossing->fresh);
	return moved;
}

/* Those that come in were started first, so they are finished while the others are on their way. */
bool gb_exchange_flush(struct gb_exchange *exchange)
{
	bool waited[2] = { false, false }, copied[2] = { false, false }, moved = exchange->count;

	for (size_t i = 0; i < exchange->count; i++) {
		bool in = comes_in(exchange->crossings[i].extent);

		if (!waited[in])
			copied[in] = !gb_cu.cuStreamSynchronize(exchange->streams[in]) ||
				     !gb_cu.cuCtxSynchronize();
		waited[in] = true;
		moved &= finish(exchange->dev, &exchange->crossings[i], copied[in]);
	}
	exchange->count = exchange->bytes[0] = exchange->bytes[1] = 0;
	return moved;
}
