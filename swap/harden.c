#include "harden.h"

#include <fcntl.h>
#include <limits.h>
#include <malloc.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "base/file.h"
#include "contract.h"

/* Every thread's whole stack is locked. */
#define STACK (512 * KiB)
/* nbdkit grows a buffer for each thread, and what it outgrows is not reused at once. */
#define HEAP (16 * KiB * GB_SWAP_PARTS * GB_SWAP_REQUEST_KIB)
/* nbdkit has 192 MiB of static buffers, for requests that swap never makes. */
#define UNUSED_BUFFERS (64 * MiB)

const char *gb_harden_threads(void)
{
	pthread_attr_t attr;

	/* One heap that never shrinks, so that malloc can be served from what is locked already. */
	mallopt(M_ARENA_MAX, 1);
	mallopt(M_MMAP_MAX, 0);
	mallopt(M_TRIM_THRESHOLD, -1);
	if (!pthread_attr_init(&attr)) {
		pthread_attr_setstacksize(&attr, STACK);
		pthread_setattr_default_np(&attr);
		pthread_attr_destroy(&attr);
	}
	/* What the kernel allocates for this process then never waits for swap. */
	if (prctl(PR_SET_IO_FLUSHER, 1, 0, 0, 0))
		return "become an I/O flusher";
	/*
	 * That is not enough: a reply needs a socket buffer, and with free memory at its minimum
	 * there is none until a reply has been sent. Real-time threads may take part of that
	 * minimum.
	 */
	if (sched_setscheduler(0, SCHED_RR, &(struct sched_param){ .sched_priority = 1 }))
		return "get real-time priority";
	return gb_write_text("/proc/self/oom_score_adj", "-1000") ? "escape the OOM killer" : NULL;
}

/* Each line is "START-END PERMISSIONS OFFSET DEVICE INODE", and then a name if it has one. */
static void populate_mappings(FILE *maps)
{
	char line[PATH_MAX + 128], *rest;

	while (fgets(line, sizeof(line), maps)) {
		size_t start = strtoull(line, &rest, 16),
		       size = strtoull(rest + 1, &rest, 16) - start;

		/* What fails here is still locked once it is touched. */
		if (rest[1] == 'r' && (size < UNUSED_BUFFERS || strpbrk(rest, "/[")))
			mlock((void *)start, size);
	}
}

const char *gb_harden_memory(void)
{
	void *volatile heap = malloc(HEAP);
	FILE *maps;

	if (!heap)
		return "set buffers aside";
	free(heap);
	if (mlockall(MCL_CURRENT | MCL_ONFAULT) || mlockall(MCL_FUTURE))
		return "lock its memory";
	maps = fopen("/proc/self/maps", "re");
	if (!maps)
		return "find its memory";
	populate_mappings(maps);
	fclose(maps);
	return NULL;
}

void gb_outlive_the_caller(void)
{
	static const int signals[] = { SIGHUP, SIGINT, SIGQUIT, SIGTERM };

	for (size_t i = 0; i < ARRAY_SIZE(signals); i++)
		signal(signals[i], SIG_IGN);
	/* The caller's cgroup may have a limit, be frozen for a suspend, or be killed at logout. */
	gb_write_text("/sys/fs/cgroup/cgroup.procs", "0");
}
