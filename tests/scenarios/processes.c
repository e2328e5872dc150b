/* Processes share one RAM budget. Each child is forked before CUDA is started. */
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "scenarios/card.h"

/* So large that the RAM budget has room for only one. */
#define HUGE_BLOCK (CARD_VRAM + CARD_RAM / 2 + HOT)
#define FAILED SIZE_MAX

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
	CHECK(order(rivals[0], CARD_VRAM + CARD_RAM - CARD_RESERVE - GRANULE) != FAILED);
	for (size_t i = 0; i < ARRAY_SIZE(rivals); i++)
		stop_rival(rivals[i]);
}

static const struct test_case cases[] = { CASE(free_memory_follows_others), CASE(race) };

TEST_MAIN(cases)
