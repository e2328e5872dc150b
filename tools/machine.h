/*
 * Where doctor, enable and pool meet the machine. The tests link a command in which these are
 * replaced, so that no variable or flag can mislead the real one when root runs it.
 */
#ifndef GB_MACHINE_H
#define GB_MACHINE_H

#include <limits.h>

#include "base/util.h"

#define GB_POOL_SYSFS "/sys/class/misc/greenboost"

/* What comes before /etc, /proc, /sys and /usr: nothing. */
const char *gb_root(void);

/* How long a driver or a service may take over one step. */
unsigned int gb_patience_ms(void);

/* Writes to a file of sysfs, and returns 0 or an errno. */
int gb_write_attribute(const char *path, const char *text);

struct gb_path {
	char text[PATH_MAX];
};

struct gb_path gb_under(const char *root, const char *path);

/* Valid to the end of the calling statement. */
#define GB_ROOTED(path) (gb_under(gb_root(), path).text)

/* False if the file does not start with one. */
bool gb_read_number(const char *path, size_t *number);

void gb_sleep_ms(unsigned int milliseconds);

#endif
