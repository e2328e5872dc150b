/* The one table of options. Each is a flag, a variable and a line in a config file. */
#ifndef GB_OPTIONS_H
#define GB_OPTIONS_H

#include <limits.h>

#include "base/util.h"

#define GB_UNSET SIZE_MAX
#define GB_ERROR_MAX 512
#define GB_DEFAULT_LEDGER "/dev/shm/greenboost.ledger"

/* The order of each enum is that of the option's words. */
enum {
	GB_ENABLE_ON,
	GB_ENABLE_OFF
};
enum {
	GB_BACKEND_AUTO,
	GB_BACKEND_POOL,
	GB_BACKEND_DRIVER,
	GB_BACKEND_MEMFD,
	GB_BACKEND_ANON
};
enum {
	GB_REPORT_AUTO,
	GB_REPORT_ALL,
	GB_REPORT_REAL,
	GB_REPORT_SIZE
};
enum {
	GB_ACCEL_ON,
	GB_ACCEL_OFF,
	GB_ACCEL_VERIFY
};
enum {
	GB_LOG_OFF,
	GB_LOG_ERROR,
	GB_LOG_NOTICE,
	GB_LOG_INFO,
	GB_LOG_DEBUG
};

struct gb_options {
	size_t vram, headroom, ram, disk_size; /* or GB_UNSET */
	size_t report_size;
	size_t link_speed, ram_speed, disk_speed; /* in bytes a second, or 0 */
	int enable, backend, report, accel, log;
	unsigned int peer;					/* a bit for each GPU */
	char stats[PATH_MAX], ledger[PATH_MAX], disk[PATH_MAX]; /* or empty */
};

struct gb_option {
	const char *name;
	const char *variable;
	const char *value; /* as --help shows it */
	const char *help;
	const char *fallback; /* the default, in words */

	/*
	 * Where a value goes in struct gb_options, or -1 for a form that the option does not take.
	 * A word is stored as its index in @words; a size counts as the word after the last.
	 */
	const char *const *words;
	int word_at, size_at, path_at, gpus_at, speed_at;
};

/* Ends with a row whose name is NULL. */
extern const struct gb_option gb_option_table[];

void gb_options_init(struct gb_options *opts);
const struct gb_option *gb_option_find(const char *name);

/* On a bad value: false, @opts is unchanged, and @error starts with @origin. */
bool gb_option_set(struct gb_options *opts, const struct gb_option *option, const char *value,
		   const char *origin, char error[GB_ERROR_MAX]);

/* Makes a relative path absolute if it can: the program may change directory. */
void gb_anchor_path(char path[PATH_MAX]);

#endif
