/* What every call goes through: the lock, the preconditions and the injected failures. */
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "common/random.h"
#include "sim/memory.h"
#include "sim/stream.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static bool started, initialised;
static uint64_t random_state;

static unsigned long calls_to_failure, failures;
static bool failure_lasts;

static void lock_and_start(void)
{
	const struct sim_settings *settings = sim_settings();

	pthread_mutex_lock(&lock);
	if (started)
		return;
	started = true;
	random_state = settings->seed;
	calls_to_failure = settings->fail_at;
	failure_lasts = settings->fail_lasting;
}

static void unlock(void)
{
	pthread_mutex_unlock(&lock);
}

/* A forked child may ask NVML, whatever another thread was doing in the driver. */
__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(lock_and_start, unlock, unlock);
}

/* Its calls come by the clock, so counting them with the program's would not repeat. */
static bool on_shims_thread(void)
{
	char name[16] = "";

	prctl(PR_GET_NAME, name);
	return !strcmp(name, GB_THREAD_NAME);
}

static bool due_to_fail(const char *call)
{
	const char *only = sim_settings()->fail_call;

	if (!calls_to_failure || (only && strcmp(only, call) != 0) ||
	    on_shims_thread() != sim_settings()->fail_watcher || --calls_to_failure)
		return false;
	calls_to_failure = failure_lasts;
	failures++;
	return true;
}

static atomic_bool stalling;
static atomic_uint stalled_threads;
static _Thread_local bool next_call_stalls;

void sim_stall(bool stalled)
{
	stalling = stalled;
}

bool sim_is_stalled(void)
{
	return stalling;
}

void sim_stall_next_call(void)
{
	next_call_stalls = true;
}

unsigned int sim_stalled_threads(void)
{
	return stalled_threads;
}

static void sit_out_stall(void)
{
	next_call_stalls = false;
	if (!stalling)
		return;
	stalled_threads++;
	while (stalling)
		usleep(1000);
	stalled_threads--;
}

CUresult sim_enter(const char *call, unsigned int rules)
{
	CUresult err = CUDA_SUCCESS;

	if (next_call_stalls)
		sit_out_stall();
	lock_and_start();
	if (!initialised && !(rules & SIM_BEFORE_INIT))
		return CUDA_ERROR_NOT_INITIALIZED;
	/* An old driver lacks the symbol altogether, which one build cannot imitate. */
	if (sim_settings()->driver_version < SIM_NEWEST &&
	    sim_version_of(call) > sim_settings()->driver_version)
		return CUDA_ERROR_NOT_SUPPORTED;
	if (rules & SIM_CONTEXT)
		err = sim_check_context();
	if (!err && (rules & SIM_UNSAFE))
		err = sim_check_unsafe();
	if (err || (rules & SIM_INFALLIBLE) || !due_to_fail(call))
		return err;
	if (rules & SIM_WAITS)
		sim_run_context(sim_context());
	return rules & SIM_CREATES ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_ERROR_UNKNOWN;
}

void sim_leave(const CUresult *entered)
{
	(void)entered;
	for (int i = 0; i < sim_settings()->gpus; i++)
		sim_shared_hold(i, sim_usage_of(i)->now);
	pthread_mutex_unlock(&lock);
}

void sim_let_others_in(void)
{
	unlock();
	usleep(1000);
	lock_and_start();
}

unsigned long sim_thread_id(void)
{
	static _Thread_local unsigned long id;
	static unsigned long last;

	if (!id)
		id = ++last;
	return id;
}

size_t sim_random(size_t bound)
{
	return random_below(&random_state, bound);
}

CUresult cuInit(unsigned int flags)
{
	SIM_ENTER(SIM_BEFORE_INIT);

	if (flags)
		return CUDA_ERROR_INVALID_VALUE;
	if (!sim_settings()->gpus)
		return CUDA_ERROR_NO_DEVICE;
	initialised = true;
	return CUDA_SUCCESS;
}

void sim_fail_at(unsigned long nth, bool lasting)
{
	lock_and_start();
	calls_to_failure = nth;
	failure_lasts = lasting;
	pthread_mutex_unlock(&lock);
}

static size_t read_locked(const size_t *value)
{
	size_t copy;

	lock_and_start();
	copy = *value;
	pthread_mutex_unlock(&lock);
	return copy;
}

unsigned long sim_failures_injected(void)
{
	return read_locked(&failures);
}

size_t sim_live_objects(void)
{
	return read_locked(&sim_live);
}

size_t sim_bytes_held(int device)
{
	return read_locked(&sim_usage_of(device)->now);
}

size_t sim_peak_bytes_held(int device)
{
	return read_locked(&sim_usage_of(device)->peak);
}
