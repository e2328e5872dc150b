#include "common/stall.h"

#include <stdatomic.h>
#include <stdint.h>
#include <unistd.h>

#define LONGEST_WAIT_MS 15000

static atomic_bool ended, gave_up;

static void wait_for_host(void *unused)
{
	(void)unused;
	for (int waited = 0; !ended && waited < LONGEST_WAIT_MS; waited++)
		usleep(1000);
	gave_up = !ended;
}

void stall_begin(CUstream stream)
{
	ended = false;
	CU(cuLaunchHostFunc(stream, wait_for_host, NULL));
}

void stall_end(void)
{
	ended = true;
}

bool stall_has_ended(void)
{
	return ended;
}

void stall_finish(CUstream stream)
{
	stall_end();
	CU(cuStreamSynchronize(stream));
	CHECK(!gave_up);
}

static void *end_later(void *ms)
{
	usleep((useconds_t)(uintptr_t)ms * 1000);
	stall_end();
	return NULL;
}

pthread_t stall_end_after(unsigned int ms)
{
	pthread_t thread;

	CHECK(!pthread_create(&thread, NULL, end_later, (void *)(uintptr_t)ms));
	return thread;
}
