/*
 * The RAM budget: the most RAM that GreenBoost's processes hold together. They see each other's
 * share in the ledger, a file on which each holds a lock as long as its RAM.
 */
#ifndef GB_RAM_H
#define GB_RAM_H

#include "base/shim.h"
#include "budget/device.h"

/* What engines/ knows of the programs that it serves, and that the budgets depend on. */
struct gb_habits {
	/* How much RAM this program will take for itself long after its model has loaded. */
	size_t (*growth)(void);
	/* Advice, for when memory runs out because of that, or because of a KV cache. */
	const char *against_growth, *against_context;
};

/* Set by a constructor, so NULL in a call that comes from an earlier one. */
extern const struct gb_habits *gb_habits;

static inline bool gb_backend_is_allowed(int backend)
{
	return gb_options.backend == GB_BACKEND_AUTO || gb_options.backend == backend;
}

/* The budget, and the part of it that no device and no process holds. */
size_t gb_ram_budget(void);
size_t gb_ram_budget_left(void);

/* After the habits have changed: a default budget is worked out again, unless it is in use. */
void gb_ram_budget_forget(void);

/* The same, and with no room for the program's growth, because a cache will give way to that. */
void gb_ram_leave_no_room(void);

/* What the module's pool and the machine can give right now, whatever the budget. */
size_t gb_ram_supply(bool from_pool, bool from_host);

/* For RAM that the program is about to pin itself. False if it must not. */
bool gb_ram_pin(size_t size);
void gb_ram_unpin(size_t size);

/* How the user can make a default budget larger, once it has been asked for. */
const char *gb_ram_advice(void);

/* What other GreenBoost processes hold, or are about to. */
size_t gb_ram_others(void);

/* Keeps other processes off @size more of the budget, until the request in hand ends. */
bool gb_ram_promise(size_t size);
void gb_ram_end_promise(void);

/* After the process's RAM has shrunk. A growth has been promised, and so is in the ledger. */
void gb_ram_tell_ledger(void);

#endif
