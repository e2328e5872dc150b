/* A process among others on its host. Each rival for RAM is forked before CUDA is started. */
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "scenarios/card.h"

/* So large that the RAM budget has room for only one. */
#define HUGE_BLOCK (CARD_VRAM + CARD_RAM / 2 + HOT)
#define FAILED SIZE_MAX
#define OOM_SCORE "/proc/self/oom_score_adj"

/* Told a size, it allocates that and answers with how much went to RAM. Told 0, it frees. */
struct rival {
	pid_t pid;
	int orders, answers;
};

static void send_size(int fd, size_t size)
{
	CHECK_EQ(write(fd, &size, sizeof(size)), sizeof(size));
}

static size_t receive_size(int fd)
{
	size_t size;

	CHECK_EQ(read(fd, &size, sizeof(size)), sizeof(size));
	return size;
}

/* As a data loader's worker does, it inherits every fd and outlives its parent. */
static void leave_an_heir(int orders)
{
	char byte;

	if (!fork())
		_exit(read(orders, &byte, 1) > 0);
}

__attribute__((noreturn)) static void obey(int orders, int answers, int heirs)
{
	CUdeviceptr addr = 0;

	prctl(PR_SET_PDEATHSIG, SIGKILL);
	gpu_open(0);
	for (;;) {
		size_t size = receive_size(orders), in_ram = 0;

		if (!size)
			CU(cuMemFree_v2(addr));
		else if (cuMemAlloc_v2(&addr, size))
			in_ram = FAILED;
		else
			in_ram = gpu_bytes_in_ram(addr, size);
		if (!size || in_ram == FAILED)
			addr = 0;
		if (heirs >= 0)
			leave_an_heir(heirs);
		send_size(answers, in_ram);
	}
}

static struct rival start_rival(bool with_heirs)
{
	int orders[2], answers[2], lifeline[2];
	pid_t pid;

	CHECK(!pipe(orders) && !pipe(answers) && !pipe(lifeline));
	pid = fork();
	CHECK_GE(pid, 0);
	if (!pid) {
		close(lifeline[1]);
		obey(orders[0], answers[1], with_heirs ? lifeline[0] : -1);
	}
	close(answers[1]);
	return (struct rival){ pid, orders[1], answers[0] };
}

static size_t order(struct rival rival, size_t size)
{
	send_size(rival.orders, size);
	return receive_size(rival.answers);
}

static void stop_rival(struct rival rival)
{
	CHECK(!kill(rival.pid, SIGKILL) && waitpid(rival.pid, NULL, 0) == rival.pid);
}

static void free_memory_follows_others(void)
{
	struct rival rival = start_rival(true);
	size_t before, theirs;
	CUdeviceptr addr;

	gpu_open(0);
	before = gpu_free_bytes();
	theirs = order(rival, BIG);
	CHECK_GE(theirs, BIG - CARD_VRAM);
	CHECK_EQ(gpu_free_bytes(), before - theirs);
	order(rival, 0);
	CHECK_EQ(gpu_free_bytes(), before);

	theirs = order(rival, HUGE_BLOCK);
	CHECK_EQ(gpu_free_bytes(), before - theirs);
	CHECK_EQ(cuMemAlloc_v2(&addr, HUGE_BLOCK), CUDA_ERROR_OUT_OF_MEMORY);

	/* Nothing waits for a process that is stopped, and one that is killed holds nothing. */
	CHECK(!kill(rival.pid, SIGSTOP));
	CHECK_EQ(gpu_free_bytes(), before - theirs);
	stop_rival(rival);
	CHECK_EQ(gpu_free_bytes(), before);
	CU(cuMemAlloc_v2(&addr, HUGE_BLOCK));
}

static void race(void)
{
	struct rival rivals[3];

	for (size_t i = 0; i < ARRAY_SIZE(rivals); i++)
		order(rivals[i] = start_rival(false), 0);
	for (int round = 0; round < 4; round++) {
		size_t winners = 0;

		for (size_t i = 0; i < ARRAY_SIZE(rivals); i++)
			send_size(rivals[i].orders, HUGE_BLOCK);
		for (size_t i = 0; i < ARRAY_SIZE(rivals); i++)
			winners += receive_size(rivals[i].answers) != FAILED;
		CHECK_LE(winners, 1);
		for (size_t i = 0; i < ARRAY_SIZE(rivals); i++)
			order(rivals[i], 0);
	}
	/* The losers have left no claim behind. */
	CHECK(order(rivals[0], CARD_VRAM + CARD_RAM - CARD_SLACK - GRANULE) != FAILED);
	for (size_t i = 0; i < ARRAY_SIZE(rivals); i++)
		stop_rival(rivals[i]);
}

/* For tests that look at it from outside. For each line of input, checks its memory and answers. */
static void hold(void)
{
	struct gpu gpu = gpu_open(0);
	size_t size = case_number(0), total;
	CUdeviceptr addr = gpu_alloc(size);
	char line[16];

	CU(cuDeviceTotalMem_v2(&total, gpu.dev));
	gpu_fill(&gpu, addr, size, 1);
	while (fgets(line, sizeof(line), stdin)) {
		CHECK(gpu_holds(&gpu, addr, size, 1));
		printf("%zu\n", gpu_bytes_in_ram(addr, size));
		CHECK(!fflush(stdout));
	}
}

static int oom_score(void)
{
	FILE *file = fopen(OOM_SCORE, "re");
	char text[16];

	CHECK(file && fgets(text, sizeof(text), file) && !fclose(file));
	return (int)strtol(text, NULL, 10);
}

static void set_oom_score(int score)
{
	FILE *file = fopen(OOM_SCORE, "we");

	CHECK(file && fprintf(file, "%d", score) > 0 && !fclose(file));
}

/* Prints how far a spill has raised the score. */
static void oom_score_follows_the_spill(void)
{
	int before = oom_score() + 100, status;
	CUdeviceptr addr;
	pid_t child;

	if (before < 0 || before > 500)
		skip_case("oom_score_adj is near one of its ends already");
	set_oom_score(before);
	gpu_open(0);
	CU(cuMemFree_v2(gpu_alloc(HOT)));
	CHECK_EQ(oom_score(), before);

	addr = gpu_alloc(BIG);
	child = fork();
	if (!child)
		_exit(oom_score() != before);
	CHECK(waitpid(child, &status, 0) == child && !status);
	printf("%d\n", oom_score() - before);
	CU(cuMemFree_v2(addr));
	CHECK_EQ(oom_score(), before);

	/* What somebody else sets meanwhile stands. */
	addr = gpu_alloc(BIG);
	set_oom_score(before + 1);
	CU(cuMemFree_v2(addr));
	CHECK_EQ(oom_score(), before + 1);
}

/* As Docker's default profile does without CAP_SYS_NICE. */
static void refuse_numa_calls(void)
{
	struct sock_filter rules[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_get_mempolicy, 3, 0),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_set_mempolicy, 2, 0),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_mbind, 1, 0),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
	};
	struct sock_fprog filter = { ARRAY_SIZE(rules), rules };

	if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
	    prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter))
		skip_case("this kernel has no seccomp filters");
}

static void in_a_container(void)
{
	struct gpu gpu;
	CUdeviceptr addr;

	refuse_numa_calls();
	gpu = gpu_open(0);
	addr = gpu_alloc(BIG);
	gpu_fill(&gpu, addr, BIG, 1);
	CHECK(gpu_holds(&gpu, addr, BIG, 1));
}

static const struct test_case cases[] = {
	CASE(free_memory_follows_others),  CASE(race),		 CASE(hold),
	CASE(oom_score_follows_the_spill), CASE(in_a_container),
};

TEST_MAIN(cases)
