/* What greenboost swap remembers until the next boot. Anyone can read it, and only root write. */
#ifndef GB_SWAP_STATE_H
#define GB_SWAP_STATE_H

#include "base/util.h"

#define GB_SWAP_DIR "/run/greenboost-swap"
#define GB_SWAP_ANY_PRIORITY (-1)

/* It exists from `on` to `off`. Nothing turns swap on without it, so a manual stop stands. */
struct gb_swap_wish {
	size_t size;  /* or GB_UNSET */
	size_t limit; /* what a release has left, or GB_UNSET */
	size_t gpu;
	int priority;
	bool mains_only;
};

/* Waits for other commands, and holds them off until gb_swap_unlock(). False after saying why. */
bool gb_swap_lock(void);
void gb_swap_unlock(void);

/* A file of numbers in the directory. Reading is false unless it has @count; writing says why not.
 */
bool gb_swap_read(const char *name, size_t *numbers, size_t count);
bool gb_swap_write(const char *name, const size_t *numbers, size_t count);
void gb_swap_remove(const char *name);

bool gb_swap_read_wish(struct gb_swap_wish *wish);
bool gb_swap_write_wish(const struct gb_swap_wish *wish);

/* Why swap has to be off for now, in words; NULL if it need not. */
const char *gb_swap_pause(const struct gb_swap_wish *wish);

#endif
