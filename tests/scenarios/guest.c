/* The shim as a guest in a process whose descriptors, signals and settings are the program's. */
#include <fcntl.h>
#include <locale.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "scenarios/card.h"

static void spill(void)
{
	struct gpu gpu = gpu_open(0);
	CUdeviceptr addr = gpu_alloc(BIG);

	gpu_fill(&gpu, addr, BIG, 1);
	CHECK(gpu_holds(&gpu, addr, BIG, 1));
	CHECK_GE(gpu_bytes_in_ram(addr, BIG), BIG - CARD_VRAM);
}

static void fill_up(int fd)
{
	CHECK(!fcntl(fd, F_SETFL, O_NONBLOCK));
	while (write(fd, "12345678", 8) > 0)
		;
	CHECK(!fcntl(fd, F_SETFL, 0));
}

/* A descriptor to which a write would raise a signal, or wait for ever. */
static int bad_output(const char *how)
{
	struct rlimit limit = { GiB, GiB };
	int ends[2];

	if (!strcmp(how, "large_file")) {
		ends[1] = open("large", O_WRONLY | O_CREAT, 0600);
		CHECK(lseek(ends[1], GiB, SEEK_SET) > 0 && !setrlimit(RLIMIT_FSIZE, &limit));
		return ends[1];
	}
	CHECK(!(strstr(how, "pipe") ? pipe(ends) : socketpair(AF_UNIX, SOCK_STREAM, 0, ends)));
	if (starts_with(how, "full"))
		fill_up(ends[1]);
	else
		close(ends[0]);
	return ends[1];
}

static void with_bad_stderr(void)
{
	sigset_t blocked;

	CHECK_EQ(dup2(bad_output(case_arg(0)), STDERR_FILENO), STDERR_FILENO);
	spill();
	CHECK(!(fcntl(STDERR_FILENO, F_GETFL) & O_NONBLOCK));
	CHECK(!sigprocmask(SIG_BLOCK, NULL, &blocked) && !sigismember(&blocked, SIGPIPE));
}

static void own_signal_stays_pending(void)
{
	sigset_t signals;

	sigemptyset(&signals);
	sigaddset(&signals, SIGPIPE);
	CHECK(!sigprocmask(SIG_BLOCK, &signals, NULL) && !raise(SIGPIPE));
	CHECK_EQ(dup2(bad_output("closed_pipe"), STDERR_FILENO), STDERR_FILENO);
	spill();
	CHECK(!sigpending(&signals) && sigismember(&signals, SIGPIPE));
}

/* Its output is still in stdio's buffer when it exits. */
static void talks(void)
{
	spill();
	puts("out");
	fputs("err\n", stderr);
}

static void killed(void)
{
	spill();
	raise(SIGKILL);
}

static void await(pid_t child)
{
	int status;

	CHECK(waitpid(child, &status, 0) == child && !status);
}

/* The parent's question has the shim read its options, and the child does all the work. */
static void forked_worker(void)
{
	size_t total;
	pid_t child;

	CHECK_EQ(cuDeviceTotalMem_v2(&total, 0), CUDA_ERROR_NOT_INITIALIZED);
	child = fork();
	if (child)
		await(child);
	else
		spill();
}

/* The child has a copy of figures that are out of date by the time that it exits. */
static void forked_helper(void)
{
	pid_t child;

	gpu_open(0);
	child = fork();
	if (!child)
		return;
	await(child);
	spill();
	raise(SIGKILL);
}

static void with_small_files(void)
{
	spill();
	CHECK(!setrlimit(RLIMIT_FSIZE, &(struct rlimit){ 100, 100 }));
}

/* As Python does at its start. */
static void in_the_users_locale(void)
{
	CHECK(setlocale(LC_ALL, ""));
	spill();
}

static void asks_spills_and_is_refused(void)
{
	gpu_open(0);
	CHECK_GE(gpu_free_bytes(), BIG);
	spill();
	CU(cuMemsetD8_v2(gpu_alloc(HOT), 1, HOT));
	CHECK_EQ(cuMemAlloc_v2(&(CUdeviceptr){ 0 }, (size_t)1 << 50), CUDA_ERROR_OUT_OF_MEMORY);
}

static const struct test_case cases[] = {
	CASE(with_bad_stderr),
	CASE(own_signal_stays_pending),
	CASE(talks),
	CASE(killed),
	CASE(forked_worker),
	CASE(forked_helper),
	CASE(with_small_files),
	CASE(in_the_users_locale),
	CASE(asks_spills_and_is_refused),
};

TEST_MAIN(cases)
