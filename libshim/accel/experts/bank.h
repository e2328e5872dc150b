/*
 * The memory of the expert cache. All groups of one shape share a bank, so a layer whose routing
 * is scattered gets more slots than one that keeps to a few experts.
 */
#ifndef GB_BANK_H
#define GB_BANK_H

#include "accel/helpers.h"

struct gb_bank {
	unsigned int count; /* of members */
	size_t strides[GB_MAX_MEMBERS];
	struct gb_arena arenas[GB_MAX_MEMBERS]; /* a slot is at its stride in each */

	unsigned int experts;  /* in each group */
	unsigned int entries;  /* in all groups */
	bool guessed;	       /* some group comes after a router that the adapter knows */
	unsigned int spilled;  /* entries whose group is not wholly in VRAM */
	struct gb_table table; /* on the GPU; its head is NULL until it has memory */

	const struct gb_news *news; /* the host's address for the table's */

	size_t slots;
	unsigned int spares;   /* of those, for guesses */
	size_t limit;	       /* the most that the engine's kernels can address */
	unsigned int floor;    /* the ids of one token, or @promised if that is more */
	unsigned int promised; /* the most ids of any launch on slots, which may be in a graph */
	uint64_t batch_step;   /* the serial of the last step that had a large batch */
};

size_t gb_bank_slot_bytes(const struct gb_bank *bank);
u32 gb_bank_slot_tiles(const struct gb_bank *bank);

/* VRAM that the bank takes with @slots slots, what it takes now, and what it cannot give back. */
size_t gb_bank_cost(const struct gb_bank *bank, size_t slots, size_t granule);
size_t gb_bank_size(const struct gb_bank *bank);
size_t gb_bank_held(const struct gb_bank *bank);

size_t gb_bank_table_bytes(const struct gb_bank *bank);
/* Puts the table in zeroed memory at @addr. */
void gb_bank_set_table(struct gb_bank *bank, struct gb_helpers *helpers, CUdeviceptr addr);

/* These need a drained GPU. After a failure the bank is still sound, at another size. */
void gb_bank_shrink(struct gb_bank *bank, const struct gb_helpers *helpers, size_t slots,
		    size_t granule);
void gb_bank_grow(struct gb_bank *bank, const struct gb_helpers *helpers, struct gb_device *dev,
		  size_t slots);
void gb_bank_release(struct gb_bank *bank);

#endif
