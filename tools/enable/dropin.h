/* The files that greenboost enable makes. Each call that can fail says why itself. */
#ifndef GB_DROPIN_H
#define GB_DROPIN_H

#include "../machine.h"
#include "service.h"

#define GB_UNIT_DIR "/etc/systemd/system"
#define GB_DROPIN_DIR GB_UNIT_DIR "/" GB_UNIT ".d"
#define GB_DROPIN GB_DROPIN_DIR "/greenboost.conf"

struct gb_dropin {
	char text[8 * KiB];	/* empty if there is no file */
	struct gb_path library; /* what the service is to load */
	bool copied;		/* that is a copy, for the service's sake */
};

/* Fills in @text. False also for a file that holds what gb_dropin_compose() never writes. */
bool gb_dropin_read(struct gb_dropin *dropin);

/* @preload is the unit's LD_PRELOAD, or NULL. @context is for ollama, or 0 to leave that alone. */
bool gb_dropin_compose(struct gb_dropin *dropin, const char *shim, const char *preload,
		       unsigned int context);

/* After a failure too, gb_dropin_remove() takes away all that this has made. */
bool gb_dropin_write(const struct gb_dropin *dropin, const char *shim);
bool gb_dropin_remove(const struct gb_dropin *dropin);

/* Removes all but the copy of the library. */
bool gb_dropin_withdraw(const struct gb_dropin *dropin);

#endif
