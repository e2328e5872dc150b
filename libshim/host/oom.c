#include "host/oom.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"
#include "host/hostmem.h"

#define PATH "/proc/self/oom_score_adj"
/* The score of all the machine's RAM. Its negative means that the process is never killed. */
#define FULL_SCORE 1000
/* Coarse, so that few allocations cost a write. */
#define STEP 10

/* The value without the shim, and the one that it has set. They are equal if it has set none. */
static atomic_int original, raised;

/* Without stdio, which a forked child of a program with threads cannot use. */
static bool read_score(int *score)
{
	int fd = open(PATH, O_RDONLY | O_CLOEXEC);
	char text[16] = "";
	bool done = fd >= 0 && read(fd, text, sizeof(text) - 1) > 0;

	if (fd >= 0)
		close(fd);
	*score = (int)strtol(text, NULL, 10);
	return done;
}

static bool write_score(int score)
{
	char text[16];

	snprintf(text, sizeof(text), "%d", score);
	return !gb_write_text(PATH, text);
}

/* A value that somebody else has set meanwhile stands. */
static bool exchange(int from, int to)
{
	int now;

	return from != to && read_score(&now) && now == from && write_score(to);
}

bool gb_oom_lower(void)
{
	return exchange(raised, original);
}

void gb_oom_raise_again(void)
{
	exchange(original, raised);
}

/* Killing a child frees none of its parent's pages. */
static void after_fork(void)
{
	gb_oom_lower();
	raised = original;
}

/* False if it is to be tried again. */
static bool raise_by(int points)
{
	int now, base, wanted;

	if (!read_score(&now))
		return false;
	/* A value that somebody else has set since is the one to add to. */
	base = now == raised ? original : now;
	if (base == -FULL_SCORE)
		return true;
	wanted = base + points < FULL_SCORE ? base + points : FULL_SCORE;
	if (!write_score(wanted))
		return false;
	original = base;
	raised = wanted;
	return true;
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
	if (now != steps && raise_by((int)now * STEP))
		steps = now;
}
