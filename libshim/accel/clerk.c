#include "accel/clerk.h"

#include <linux/futex.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/thread.h"

/* It does not sleep for so long after a request or an alert, which is more than a layer takes. */
#define WATCHFUL_MS 4
/* The GPU may come to a request at any time after the alert, so it never sleeps for longer. */
#define LONGEST_NAP_MS 100

/* An errand's state. The stream sets the first. */
enum {
	ASKED = 1,
	ANSWERED
};

struct gb_clerk {
	struct gb_errand *errand;
	CUdeviceptr state; /* the errand's, as the GPU has it */
	void (*serve)(void *request);
	pthread_t thread;
	atomic_uint alerts; /* a futex */
	atomic_bool stopping;
};

/* A request is delayed by no more than a quarter of the time that has passed without one. */
static void nap(struct gb_clerk *clerk, unsigned int alerts, uint64_t idle)
{
	struct timespec length = { 0, (long)min_size(idle / 4, LONGEST_NAP_MS) * 1000000 };

	if (idle < WATCHFUL_MS)
		sched_yield();
	else
		syscall(SYS_futex, &clerk->alerts, FUTEX_WAIT_PRIVATE, alerts, &length, NULL, 0);
}

static void *watch(void *data)
{
	struct gb_clerk *clerk = data;
	struct gb_errand *errand = clerk->errand;
	uint64_t active = gb_now();
	unsigned int seen = 0;

	pthread_setname_np(pthread_self(), "greenboost-ask");
	for (;;) {
		bool asked = __atomic_load_n(&errand->state, __ATOMIC_ACQUIRE) == ASKED;
		unsigned int alerts = clerk->alerts;

		if (clerk->stopping)
			return NULL;
		if (asked) {
			if (errand->request)
				clerk->serve(errand->request);
			__atomic_store_n(&errand->state, ANSWERED, __ATOMIC_RELEASE);
		}
		if (asked || alerts != seen)
			active = gb_now();
		else
			nap(clerk, alerts, gb_now() - active);
		seen = alerts;
	}
}

void gb_clerk_alert(struct gb_clerk *clerk)
{
	if (!clerk)
		return;
	clerk->alerts++;
	syscall(SYS_futex, &clerk->alerts, FUTEX_WAKE_PRIVATE, 1, NULL, NULL, 0);
}

/* In one call, so that a failure cannot leave a request for which no stream waits. */
CUresult gb_clerk_await(struct gb_clerk *clerk, CUstream stream)
{
	CUstreamBatchMemOpParams both[2];

	memset(both, 0, sizeof(both));
	both[0].writeValue.operation = CU_STREAM_MEM_OP_WRITE_VALUE_32;
	both[0].writeValue.address = both[1].waitValue.address = clerk->state;
	both[0].writeValue.value64 = ASKED;
	both[1].waitValue.operation = CU_STREAM_MEM_OP_WAIT_VALUE_32;
	both[1].waitValue.value64 = ANSWERED;
	both[1].waitValue.flags = CU_STREAM_WAIT_VALUE_EQ;
	gb_clerk_alert(clerk);
	return gb_cu.cuStreamBatchMemOp_v2(stream, ARRAY_SIZE(both), both, 0);
}

/* An empty request is tried here, because a refusal would spoil a capture of the program's. */
struct gb_clerk *gb_clerk_start(struct gb_errand *errand, const struct gb_errand *on_gpu,
				void (*serve)(void *request), CUstream stream)
{
	struct gb_clerk *clerk = gb_cu.cuStreamBatchMemOp_v2 ? malloc(sizeof(*clerk)) : NULL;

	if (!clerk)
		return NULL;
	*clerk = (struct gb_clerk){ errand, (CUdeviceptr)&on_gpu->state, .serve = serve };
	errand->request = NULL;
	errand->state = ANSWERED;
	if (gb_spawn(&clerk->thread, watch, clerk)) {
		free(clerk);
		return NULL;
	}
	if (!gb_clerk_await(clerk, stream) && !gb_cu.cuStreamSynchronize(stream))
		return clerk;
	gb_clerk_stop(clerk);
	return NULL;
}

void gb_clerk_stop(struct gb_clerk *clerk)
{
	if (!clerk)
		return;
	clerk->stopping = true;
	gb_clerk_alert(clerk);
	pthread_join(clerk->thread, NULL);
	free(clerk);
}
