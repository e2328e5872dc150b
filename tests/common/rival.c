#include "common/rival.h"

#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#define MOST_BLOCKS 64
#define NAP_MICROSECONDS 20000
#define MOST_TURNS 1500

enum verb {
	LEAVE_FREE,
	TAKE,
	GO_AWAY,
	LOOK,
};

struct order {
	size_t verb, size;
};

static int line;

static size_t really_free(void)
{
	typeof(cuMemGetInfo_v2) *ask = gpu_unhooked("cuMemGetInfo_v2");
	size_t avail, total;

	CU(ask(&avail, &total));
	return avail;
}

__attribute__((noreturn)) static void obey(void)
{
	typeof(cuMemAlloc_v2) *take = gpu_unhooked("cuMemAlloc_v2");
	typeof(cuMemFree_v2) *drop = gpu_unhooked("cuMemFree_v2");
	CUdeviceptr blocks[MOST_BLOCKS], ballast;
	struct order order;
	size_t count = 0, avail;
	CUcontext ctx;

	prctl(PR_SET_PDEATHSIG, SIGKILL);
	CHECK(!cuInit(0) && !cuDevicePrimaryCtxRetain(&ctx, 0) && !cuCtxSetCurrent(ctx));
	while (read(line, &order, sizeof(order)) == sizeof(order)) {
		avail = really_free();
		if (order.verb == LEAVE_FREE && avail >= order.size + GRANULE)
			CU(take(&ballast, round_down(avail - order.size, GRANULE)));
		if (order.verb == TAKE)
			CHECK(count < MOST_BLOCKS && !take(&blocks[count++], order.size));
		while (order.verb == GO_AWAY && count)
			CU(drop(blocks[--count]));
		avail = really_free();
		CHECK_EQ(write(line, &avail, sizeof(avail)), sizeof(avail));
	}
	_exit(0);
}

void rival_start(void)
{
	int ends[2];
	pid_t pid;

	CHECK(!socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
	pid = fork();
	CHECK_GE(pid, 0);
	line = ends[!pid];
	close(ends[!!pid]);
	if (!pid)
		obey();
}

static size_t tell(enum verb verb, size_t size)
{
	struct order order = { verb, size };
	size_t avail;

	CHECK_EQ(write(line, &order, sizeof(order)), sizeof(order));
	CHECK_EQ(read(line, &avail, sizeof(avail)), sizeof(avail));
	return avail;
}

void rival_leave_free(size_t left)
{
	tell(LEAVE_FREE, left);
}

void rival_take(size_t size)
{
	tell(TAKE, size);
}

void rival_go_away(void)
{
	tell(GO_AWAY, 0);
}

size_t rival_sees_free(void)
{
	return tell(LOOK, 0);
}

void bide(unsigned int turn, const char *awaited)
{
	if (turn == MOST_TURNS)
		FAIL("waited in vain until %s", awaited);
	usleep(NAP_MICROSECONDS);
}
