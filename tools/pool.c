/* greenboost pool: resizes the module's pool, and shows how far it has got. */
#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/size.h"
#include "commands.h"
#include "flags.h"
#include "machine.h"

#define TICK_MS 100
/* A log gets a line a second. */
#define TICKS_A_LINE 10

struct resize {
	struct gb_path path;
	char bytes[32];
	int err;
	atomic_bool done;
};

static int help(void)
{
	puts("usage: greenboost pool SIZE\n\n"
	     "Sets how much RAM greenboost.ko keeps aside, until it is unloaded, and shows the\n"
	     "progress. It needs root. A SIZE has a binary unit: 40G. 0 gives all of it back.");
	return gb_finish_output();
}

/* The write returns when the pool is complete. Meanwhile the file reads as what it has so far. */
static void *write_size(void *data)
{
	struct resize *resize = data;

	resize->err = gb_write_attribute(resize->path.text, resize->bytes);
	resize->done = true;
	return NULL;
}

static void show_progress(const struct resize *resize, size_t wanted)
{
	bool redraw = gb_is_terminal(STDERR_FILENO);
	size_t now;

	for (unsigned int tick = 1; gb_sleep_ms(TICK_MS), !resize->done; tick++)
		if ((redraw || tick % TICKS_A_LINE == 0) &&
		    gb_read_number(resize->path.text, &now) && now <= wanted)
			fprintf(stderr, "%sSetting aside %s of %s (%zu%%)%s", redraw ? "\r" : "",
				GB_SIZE(now), GB_SIZE(wanted), now * 100 / wanted,
				redraw ? "\033[K" : "\n");
	if (redraw)
		fputs("\r\033[K", stderr);
}

static int report(int err, size_t wanted, size_t before, size_t now)
{
	size_t used = 0;

	if (!err) {
		printf("The pool is %s.\n", GB_SIZE(now));
		return gb_finish_output();
	}
	if (err == EACCES || err == EPERM)
		return gb_fail(EXIT_FAILURE, "only root can resize the pool: use sudo");
	if (err == EBUSY && gb_read_number(GB_ROOTED(GB_POOL_SYSFS "/used"), &used))
		return gb_fail(EXIT_FAILURE, "%s of the pool is in use; stop those programs first",
			       GB_SIZE(used));
	if (err == ENOMEM)
		return gb_fail(EXIT_FAILURE,
			       "the pool %s %s, not %s: RAM is short or fragmented, and dmesg says "
			       "which; close programs, or load the module at boot with pool_size",
			       now == before ? "stays at" : "has reached", GB_SIZE(now),
			       GB_SIZE(wanted));
	return gb_fail(EXIT_FAILURE, "cannot resize the pool: %s", strerror(err));
}

int gb_pool(int argc, char **argv)
{
	struct resize resize = { .path = gb_under(gb_root(), GB_POOL_SYSFS "/size") };
	size_t wanted, before, now;
	pthread_t writer;

	for (int at = 1; at < argc; at++) {
		if (gb_is_help(argv[at]))
			return help();
		if (starts_with(argv[at], "--"))
			return gb_unknown("option", argv[at], GB_WORDS("--help"), "pool");
	}
	if (argc != 2 || !gb_parse_size(argv[1], &wanted))
		return gb_fail(EXIT_USAGE, "pool takes one size with a unit, such as 40G");
	if (!gb_read_number(resize.path.text, &before))
		return gb_fail(EXIT_FAILURE,
			       "greenboost.ko is not loaded; sudo modprobe greenboost loads it");

	snprintf(resize.bytes, sizeof(resize.bytes), "%zu\n", round_up(wanted, 2 * MiB));
	if (wanted <= before || pthread_create(&writer, NULL, write_size, &resize)) {
		write_size(&resize);
	} else {
		show_progress(&resize, wanted);
		pthread_join(writer, NULL);
	}
	now = before;
	gb_read_number(resize.path.text, &now);
	return report(resize.err, wanted, before, now);
}
