/*
 * How much RAM each GreenBoost process holds. The ledger is an empty file, and a process's figure
 * is the length of its read lock on it. So nothing ever waits, and the kernel strikes out a process
 * however it ends. The caller does the locking between threads.
 *
 * Whoever can read the file can claim any figure. So it is made for its user alone, and one that
 * is there already is used only if that user or root owns it.
 */
#ifndef GB_LEDGER_H
#define GB_LEDGER_H

#include "base/options.h"

static inline const char *gb_ledger_path(const struct gb_options *opts)
{
	return opts->ledger[0] ? opts->ledger : GB_DEFAULT_LEDGER;
}

/* Whether @path is another user's. Then this user's processes meet at "@path.UID" instead. */
bool gb_ledger_is_foreign(const char *path);

/* Puts this process in a group, or with 0 in none. Its figure follows at the next use. */
void gb_ledger_join(uint64_t group);

/* Sets this process's figure, and makes the file if need be. Returns 0, or an errno. */
int gb_ledger_set(const char *path, size_t bytes);

/* The sum of the other processes' figures; 0 if there is no ledger. */
size_t gb_ledger_others(const char *path);

/* What that last returned. It needs no lock. */
size_t gb_ledger_others_lately(void);

/* The part of that which is of this process's group. */
size_t gb_ledger_fellows(const char *path);

#endif
