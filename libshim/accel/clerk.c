#include "accel/clerk.h"

#include <linux/futex.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/thread.h"

/* It does not sleep for so long after a request or an alert, in which many layers would run. */
#define WATCHFUL_MS 16
/* The GPU may come to a request at any time after the alert, so it never sleeps for longer. */
#define LONGEST_NAP_MS 100

struct gb_clerk {
	struct gb_errand *errand;
	CUdeviceptr pending; /* the errand's, as the GPU has it */
	void (*serve)(void *request);
	pthread_t thread;
	atomic_uint alerts; /* a futex */
	atomic_bool stopping;
};

/* A request is delayed by no more than a sixteenth of the time that has passed without one. */
static void nap(struct gb_clerk *clerk, unsigned int alerts, uint64_t idle)
{
	struct timespec length = { 0,
				   (long)min_size(idle / WATCHFUL_MS, LONGEST_NAP_MS) * 1000000 };

	if (idle < WATCHFUL_MS)
		sched_yield();
	else
		syscall(SYS_futex, &clerk->alerts, FUTEX_WAIT_PRIVATE, alerts, &length, NULL, 0);
}

static bool is_asked(const struct gb_clerk *clerk)
{
	return __atomic_load_n(&clerk->errand->pending, __ATOMIC_ACQUIRE);
}

static void *watch(void *data)
{
	struct gb_clerk *clerk = data;
	struct gb_errand *errand = clerk->errand;
	uint64_t active = gb_now();
	unsigned int seen = 0;

	pthread_setname_np(pthread_self(), "greenboost-ask");
	for (;;) {
		bool asked = is_asked(clerk);
		unsigned int alerts = clerk->alerts;

		if (clerk->stopping)
			return NULL;
		if (asked) {
			clerk->serve(errand->request);
			__atomic_store_n(&errand->pending, 0, __ATOMIC_RELEASE);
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

CUresult gb_clerk_await(struct gb_clerk *clerk, CUstream stream)
{
	gb_clerk_alert(clerk);
	return gb_cu.cuStreamWaitValue32_v2(stream, clerk->pending, 0, CU_STREAM_WAIT_VALUE_EQ);
}

bool gb_clerk_is_awaited_by(const struct gb_clerk *clerk, CUgraphNode node)
{
	CUDA_BATCH_MEM_OP_NODE_PARAMS batch;

	return clerk && !gb_cu.cuGraphBatchMemOpNodeGetParams(node, &batch) && batch.count == 1 &&
	       batch.paramArray->waitValue.address == clerk->pending;
}

void gb_clerk_finish(struct gb_clerk *clerk)
{
	gb_clerk_alert(clerk);
	while (clerk && is_asked(clerk))
		usleep(1000);
}

/* A wait is tried here, because a refusal would spoil a capture of the program's. */
struct gb_clerk *gb_clerk_start(struct gb_errand *errand, const struct gb_errand *on_gpu,
				void (*serve)(void *request), CUstream stream)
{
	struct gb_clerk *clerk = malloc(sizeof(*clerk));

	if (!clerk)
		return NULL;
	*clerk = (struct gb_clerk){ errand, (CUdeviceptr)&on_gpu->pending, .serve = serve };
	errand->pending = 0;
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
