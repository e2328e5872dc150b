/* Whether the shim goes on to a program that is about to be started. */
#ifndef GB_HANDOVER_H
#define GB_HANDOVER_H

#include "base/util.h"

/*
 * greenboost run sets this to the shim's path if the user is to be told. Under a bare LD_PRELOAD,
 * the shim may be in every process of a machine, and few of those are meant to spill.
 */
#define GB_PRELOADED "GREENBOOST_PRELOADED"

struct gb_handover {
	const char *path; /* of the program; NULL if it is not known */
	bool searched;	  /* for in PATH, unless it has a slash */
	char *const *envp;
};

/* Puts in @path where the program is. False if it is not there, and so will not be started. */
bool gb_locate(struct gb_handover next, char *path, size_t room);

/* Says so if the program will run without @shim. Allocates nothing, and takes no lock. */
void gb_handover_check(const char *shim, struct gb_handover next);

#endif
