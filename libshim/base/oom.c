#include "base/oom.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/hostmem.h"

#define PATH "/proc/self/oom_score_adj"
/* The score of all the machine's RAM. Its negative means that the process is never killed. */
#define FULL_SCORE 1000
/* Coarse, so that few allocations cost a write. */
#define STEP 10

/* The value without the shim, as text for a forked child, and the one that it has set. */
static char original[16];
static long raised;
static bool is_raised;

/* Killing a child frees none of its parent's pages. */
static void after_fork(void)
{
	if (is_raised)
		gb_write_text(PATH, original);
	is_raised = false;
}

static void raise_by(long points)
{
	char text[sizeof(original)];
	long base;

	if (!gb_read_line(PATH, 0, text, sizeof(text)))
		return;
	/* A value that somebody else has set since is the one to add to. */
	if (!is_raised || strtol(text, NULL, 10) != raised)
		memcpy(original, text, sizeof(original));
	base = strtol(original, NULL, 10);
	if (base == -FULL_SCORE)
		return;
	snprintf(text, sizeof(text), "%d",
		 (int)(base + points < FULL_SCORE ? base + points : FULL_SCORE));
	if (!gb_write_text(PATH, text)) {
		raised = strtol(text, NULL, 10);
		is_raised = points;
	}
}

void gb_oom_account(size_t unseen)
{
	static size_t step_bytes, steps;
	size_t now;

	if (!step_bytes && unseen) {
		step_bytes = gb_host_meminfo("", "MemTotal:") / (FULL_SCORE / STEP);
		if (step_bytes)
			pthread_atfork(NULL, NULL, after_fork);
	}
	now = step_bytes ? round_up(unseen, step_bytes) / step_bytes : 0;
	if (now != steps)
		raise_by((long)now * STEP);
	steps = now;
}
