#include "accel/experts/bank.h"

#include "budget/accounts.h"
#include "policy/layout.h"

/* A small cache gives a guess no more than one slot in this many. */
#define SLOTS_A_SPARE 16

#define for_each_member(m, bank) for (unsigned int m = 0; (m) < (bank)->count; (m)++)

/* A kernel may read some rows past the last slot, and discard them. */
static size_t bytes_for(const struct gb_bank *bank, unsigned int member, size_t slots)
{
	return slots ? slots * bank->strides[member] + GB_OVERRUN : 0;
}

size_t gb_bank_slot_bytes(const struct gb_bank *bank)
{
	size_t bytes = 0;

	for_each_member(m, bank)
		bytes += bank->strides[m];
	return bytes;
}

u32 gb_bank_slot_tiles(const struct gb_bank *bank)
{
	u32 tiles = 0;

	for_each_member(m, bank)
		tiles += gb_tiles(bank->strides[m]);
	return tiles;
}

size_t gb_bank_cost(const struct gb_bank *bank, size_t slots, size_t granule)
{
	size_t bytes = 0;

	for_each_member(m, bank)
		bytes += round_up(bytes_for(bank, m, slots), granule);
	return bytes;
}

size_t gb_bank_size(const struct gb_bank *bank)
{
	size_t bytes = 0;

	for_each_member(m, bank)
		bytes += bank->arenas[m].size;
	return bytes;
}

static size_t held_of(const struct gb_bank *bank, unsigned int member)
{
	return gb_arena_covering(&bank->arenas[member], bytes_for(bank, member, bank->promised));
}

size_t gb_bank_held(const struct gb_bank *bank)
{
	size_t bytes = 0;

	for_each_member(m, bank)
		bytes += held_of(bank, m);
	return bytes;
}

/* An entry takes 32 bytes, so the next bank's head is aligned as this one's is. */
size_t gb_bank_table_bytes(const struct gb_bank *bank)
{
	return sizeof(struct gb_table_head) +
	       bank->entries * (2 * sizeof(struct gb_history) + (2 + GB_SCALES) * sizeof(u32));
}

void gb_bank_set_table(struct gb_bank *bank, struct gb_helpers *helpers, CUdeviceptr addr)
{
	size_t news = gb_helpers_take_news(helpers, bank->entries);
	struct gb_table *table = &bank->table;

	bank->news = &helpers->mirror->news[news];
	table->news = &helpers->mirror_on_gpu->news[news];
	table->head = (struct gb_table_head *)addr;
	table->claim = (struct gb_history *)(table->head + 1);
	table->history = table->claim + bank->entries;
	table->entry_in = (u32 *)(table->history + bank->entries);
	table->slot_of = table->entry_in + bank->entries;
	for (size_t s = 0; s < GB_SCALES; s++)
		table->scales[s] = table->slot_of + (s + 1) * bank->entries;
}

static bool tell_gpu(struct gb_bank *bank, const struct gb_helpers *helpers, size_t slots)
{
	size_t spares = min_size(sub_floor(slots, bank->floor) / SLOTS_A_SPARE, GB_MAX_SPARES);
	struct gb_edit edit = { bank->table, 0, (u32)slots, bank->guessed ? (u32)spares : 0 };

	if (slots == bank->slots && edit.spares == bank->spares)
		return true;
	if (gb_helper_launch(helpers, GB_RESIZE, helpers->side, &edit))
		return false;
	bank->slots = slots;
	bank->spares = edit.spares;
	return !gb_cu.cuStreamSynchronize(helpers->side);
}

static size_t slots_in(const struct gb_bank *bank, unsigned int member, size_t bytes)
{
	return sub_floor(bytes, GB_OVERRUN) / bank->strides[member];
}

void gb_bank_shrink(struct gb_bank *bank, const struct gb_helpers *helpers, size_t slots,
		    size_t granule)
{
	size_t keep[GB_MAX_MEMBERS] = { 0 }, before = gb_bank_size(bank);
	size_t left = min_size(bank->slots, max_size(slots, bank->promised));

	/* Whole chunks go, so fewer slots may be left than were asked for. */
	for_each_member(m, bank) {
		size_t most = round_up(bytes_for(bank, m, slots), granule);

		keep[m] = max_size(gb_arena_within(&bank->arenas[m], most), held_of(bank, m));
		left = min_size(left, slots_in(bank, m, keep[m]));
	}
	if (!tell_gpu(bank, helpers, left))
		return;
	for_each_member(m, bank)
		gb_arena_shrink(&bank->arenas[m], keep[m]);
	gb_gauge_sub(&gb_accounts.cache, before - gb_bank_size(bank));
}

void gb_bank_grow(struct gb_bank *bank, const struct gb_helpers *helpers, struct gb_device *dev,
		  size_t slots)
{
	size_t usable = slots, before = gb_bank_size(bank);

	if (slots <= bank->slots)
		return;
	for_each_member(m, bank) {
		gb_arena_grow(&bank->arenas[m], dev, bytes_for(bank, m, slots));
		usable = min_size(usable, slots_in(bank, m, bank->arenas[m].size));
	}
	gb_gauge_add(&gb_accounts.cache, gb_bank_size(bank) - before);
	tell_gpu(bank, helpers, usable);
}

void gb_bank_release(struct gb_bank *bank)
{
	gb_gauge_sub(&gb_accounts.cache, gb_bank_size(bank));
	for_each_member(m, bank)
		gb_arena_release(&bank->arenas[m]);
	bank->slots = bank->spares = 0;
}
