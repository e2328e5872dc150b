/* Another program takes VRAM, and the shim's thread must give way without being noticed. */
#include <dirent.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/rival.h"
#include "scenarios/card.h"

/* Eats into the headroom, whatever part of the slack is empty. */
#define BITE (16 * MiB)
/* Longer than the watcher takes to act on a program that is idle. */
#define A_WHILE 700000

static struct gpu gpu;
static CUdeviceptr big;

static void open_card(void)
{
	rival_start();
	gpu = gpu_open(0);
	rival_leave_free(CARD_VRAM + RIVAL_HEADROOM);
}

static void load(void)
{
	big = gpu_alloc(BIG);
	gpu_fill(&gpu, big, BIG, 1);
	CHECK(gpu_holds(&gpu, big, BIG, 1));
}

static bool headroom_is_back(void)
{
	return rival_sees_free() >= RIVAL_HEADROOM;
}

static void launch(void)
{
	CHECK(gpu_holds(&gpu, big, KiB, 1));
}

/* How many threads the shim has. Unless @blocked is NULL, the signals that one of them blocks. */
static int shims_threads(unsigned long long *blocked)
{
	DIR *tasks = opendir("/proc/self/task");
	int count = 0;

	for (struct dirent *task; tasks && (task = readdir(tasks));) {
		char text[PATH_MAX];
		bool ours = false;
		FILE *status;

		snprintf(text, sizeof(text), "/proc/self/task/%s/status", task->d_name);
		status = task->d_name[0] == '.' ? NULL : fopen(text, "re");
		while (status && fgets(text, sizeof(text), status)) {
			ours |= !strcmp(text, "Name:\t" GB_THREAD_NAME "\n");
			if (ours && blocked && starts_with(text, "SigBlk:"))
				*blocked = strtoull(text + strlen("SigBlk:"), NULL, 16);
		}
		if (status)
			fclose(status);
		count += ours;
	}
	CHECK(tasks && !closedir(tasks));
	return count;
}

/* In all, more than the headroom: each step needs what the one before has made free. */
static void idle(void)
{
	size_t before;

	open_card();
	load();
	before = rival_sees_free();
	for (int i = 0; i < 2; i++) {
		rival_take(BITE + 8 * MiB);
		UNTIL(headroom_is_back());
	}
	CHECK(gpu_holds(&gpu, big, BIG, 1));

	rival_go_away();
	UNTIL(rival_sees_free() <= before + CARD_SLACK, launch());
	CHECK(gpu_holds(&gpu, big, BIG, 1));
}

static void noise(void)
{
	open_card();
	load();
	rival_take(CARD_SLACK / 2);
	usleep(A_WHILE);
	launch();
}

static void only_with_something_to_give(void)
{
	unsigned long long blocked = 0;
	sigset_t own;

	open_card();
	gpu_alloc(HOT);
	usleep(A_WHILE / 4);
	CHECK_EQ(shims_threads(NULL), 0);

	for (int i = 0; i < 2; i++) {
		load();
		UNTIL(shims_threads(&blocked) == 1);
		for (int signal = 1; signal <= SIGRTMAX; signal++)
			if (signal == SIGINT || signal == SIGTERM || signal == SIGCHLD ||
			    signal == SIGALRM || signal >= SIGRTMIN)
				CHECK(blocked >> (signal - 1) & 1);
		CHECK(!pthread_sigmask(SIG_BLOCK, NULL, &own) && !sigismember(&own, SIGINT));
		CU(cuMemFree_v2(big));
		UNTIL(!shims_threads(NULL));
	}
}

/* Ends the capture of a fill with @seed, whose graph must still be right once memory has moved. */
static void replay_after_giving(u64 seed)
{
	CUgraphExec graph = gpu_instantiate(gpu.stream);

	UNTIL(headroom_is_back());
	CU(cuGraphLaunch(graph, gpu.stream));
	CHECK(gpu_holds(&gpu, big, BIG, seed));
}

static void during_a_capture(void)
{
	open_card();
	load();
	CU(cuStreamBeginCapture_v2(gpu.stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
	gpu_fill(&gpu, big, BIG, 2);
	rival_take(BITE);
	usleep(A_WHILE);
	CHECK(!headroom_is_back());
	replay_after_giving(2);
}

/* From here on the watcher holds every lock, and waits for a GPU that does not finish. */
static void catch_the_watcher(void)
{
	open_card();
	load();
	sim_stall(true);
	rival_take(BITE);
	UNTIL(sim_stalled_threads());
}

/* As when a kernel on the GPU waits for one that has not been launched yet. */
static void gpu_waits_for_a_launch(void)
{
	catch_the_watcher();
	launch();
	CHECK(!headroom_is_back());
	sim_stall(false);
	UNTIL(headroom_is_back());
	CHECK(gpu_holds(&gpu, big, BIG, 1));
}

static void *copy_behind_the_stall(void *unused)
{
	char byte;

	CU(cuCtxSetCurrent(gpu.ctx));
	sim_stall_next_call();
	CU(cuMemcpyDtoH_v2(&byte, big, 1));
	return unused;
}

/*
 * The same, with a thread inside the gate all the while. After a pause the watcher is the one to
 * find it there, and otherwise the thread that launches.
 */
static void copy_waits_for_a_launch(void)
{
	bool pause = case_number(0);
	pthread_t thread;

	open_card();
	load();
	sim_stall(true);
	CHECK(!pthread_create(&thread, NULL, copy_behind_the_stall, NULL));
	UNTIL(sim_stalled_threads(), launch());
	rival_take(BITE);
	alarm(30);
	for (int i = 0; i < 20; i++) {
		usleep(pause && !i ? A_WHILE : A_WHILE / 20);
		launch();
	}
	alarm(0);
	CHECK(!headroom_is_back());
	sim_stall(false);
	CHECK(!pthread_join(thread, NULL));
	UNTIL(headroom_is_back());
	CHECK(gpu_holds(&gpu, big, BIG, 1));
}

/* As the CUDA runtime's own exit handler does. */
static void release_context(void)
{
	CU(cuDevicePrimaryCtxRelease_v2(0));
}

static void exit_meanwhile(void)
{
	CHECK(!atexit(release_context));
	catch_the_watcher();
	alarm(30);
}

static void fork_meanwhile(void)
{
	pid_t child;
	int status;

	catch_the_watcher();
	child = fork();
	if (!child) {
		alarm(30);
		gpu_try_fill(&gpu, gpu.stream, big, KiB, 1);
		cuDevicePrimaryCtxRelease_v2(GB_MAX_DEVICES);
		_exit(EXIT_SUCCESS);
	}
	CHECK(waitpid(child, &status, 0) == child && !status);
	sim_stall(false);
	UNTIL(headroom_is_back());
}

static void *end_the_stall(void *unused)
{
	usleep(A_WHILE / 4);
	CHECK(sim_bytes_held(SIM_HOST));
	sim_stall(false);
	return unused;
}

/* The reset waits for the watcher, rather than pulling the context from under it. */
static void reset_meanwhile(void)
{
	pthread_t thread;

	catch_the_watcher();
	CHECK(!pthread_create(&thread, NULL, end_the_stall, NULL));
	CU(cuDevicePrimaryCtxReset_v2(0));
	CHECK(!pthread_join(thread, NULL));
	check_nothing_is_left();
	gpu = gpu_open(0);
	load();
}

/* The wait that the watcher has given up on ends while the capture would be open. */
static void capture_meanwhile(void)
{
	pthread_t thread;

	catch_the_watcher();
	launch();
	CHECK(!pthread_create(&thread, NULL, end_the_stall, NULL));
	CU(cuStreamBeginCapture_v2(gpu.stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
	CHECK(!pthread_join(thread, NULL));
	usleep(A_WHILE / 4);
	gpu_fill(&gpu, big, BIG, 2);
	replay_after_giving(2);
}

/* The GPU waits for what is being captured, so no capture may wait for it for ever. */
static void gpu_waits_for_a_graph(void)
{
	catch_the_watcher();
	alarm(30);
	for (int i = 0; i < 10; i++) {
		CU(cuStreamBeginCapture_v2(gpu.stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
		gpu_fill(&gpu, big, KiB, 1);
		CU(cuGraphLaunch(gpu_instantiate(gpu.stream), gpu.stream));
	}
	alarm(0);
	sim_stall(false);
	UNTIL(headroom_is_back());
	CHECK(gpu_holds(&gpu, big, BIG, 1));
}

static void ram_is_full(void)
{
	size_t size = CARD_VRAM + CARD_RAM - CARD_SLACK - 4 * GRANULE, before;

	open_card();
	big = gpu_alloc(size);
	gpu_fill(&gpu, big, size, 1);
	rival_take(RIVAL_HEADROOM);
	before = rival_sees_free();
	UNTIL(rival_sees_free() > before);
	CHECK(gpu_holds(&gpu, big, size, 1));
	check_budgets_were_kept();
}

/* Three of the watcher's own calls fail, each that many after the last. */
static void failing_driver(void)
{
	size_t objects;

	open_card();
	objects = sim_live_objects();
	load();
	rival_take(BITE);
	for (unsigned long failures = 0; failures < 3; failures++) {
		sim_fail_at(case_number(0), false);
		UNTIL(sim_failures_injected() > failures);
	}
	UNTIL(headroom_is_back());
	CHECK(gpu_holds(&gpu, big, BIG, 1));
	CU(cuMemFree_v2(big));
	CHECK_EQ(sim_live_objects(), objects);
}

/* A pool with a size limit cannot spill, so the program itself takes it past the budget. */
static void own_pool_takes_the_room(void)
{
	CUmemPoolProps props = { .allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
				 .location.type = CU_MEM_LOCATION_TYPE_DEVICE,
				 .maxSize = GiB };
	CUmemoryPool pool;
	CUdeviceptr addr;

	open_card();
	load();
	CU(cuMemPoolCreate(&pool, &props));
	CU(cuMemAllocFromPoolAsync(&addr, BITE, pool, gpu.stream));
	UNTIL(headroom_is_back());
	launch();
}

/* The shim does not see this allocation, as it does not see those that CUDA makes for itself. */
static void cuda_takes_the_room(void)
{
	typeof(&cuMemAlloc_v2) alloc_unseen = gpu_unhooked("cuMemAlloc_v2");
	CUdeviceptr addr;

	open_card();
	load();
	CU(alloc_unseen(&addr, BITE));
	UNTIL(headroom_is_back());
	launch();
}

static const struct test_case cases[] = {
	CASE(idle),
	CASE(noise),
	CASE(only_with_something_to_give),
	CASE(during_a_capture),
	CASE(gpu_waits_for_a_launch),
	CASE(copy_waits_for_a_launch),
	CASE(exit_meanwhile),
	CASE(fork_meanwhile),
	CASE(reset_meanwhile),
	CASE(capture_meanwhile),
	CASE(gpu_waits_for_a_graph),
	CASE(ram_is_full),
	CASE(failing_driver),
	CASE(own_pool_takes_the_room),
	CASE(cuda_takes_the_room),
};

TEST_MAIN(cases)
