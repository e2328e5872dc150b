/* What is copied when memory leaves VRAM, and when. A stale twin would give the old numbers. */
#include <pthread.h>
#include <unistd.h>

#include "torch/framework.h"

#define WEIGHTS 40
#define MAPS 5
#define LARGE (3 * UNIT)
/* On a real GPU, so many passes over the weights run for longer than it takes to launch them. */
#define BUSY_ROUNDS 4

static struct tensor weights[WEIGHTS];
static CUdeviceptr table, maps[MAPS];

static void push_weights_out(void)
{
	for (size_t i = 0; i < MAPS; i++)
		maps[i] = gpu_alloc(LARGE);
}

static void free_maps(void)
{
	for (size_t i = 0; i < MAPS; i++)
		CU(cuMemFree_v2(maps[i]));
}

static void bring_weights_back(void)
{
	free_maps();
	for (int step = 0; step < 3; step++)
		forward(weights, WEIGHTS);
}

static void load_weights(void)
{
	u64 addresses[WEIGHTS];

	load(weights, WEIGHTS);
	for (size_t i = 0; i < WEIGHTS; i++)
		addresses[i] = weights[i].addr;
	table = gpu_alloc(sizeof(addresses));
	CU(cuMemcpyHtoD_v2(table, addresses, sizeof(addresses)));
}

/* The weights that are the first to leave end up with twins. */
static void start(void)
{
	framework_start();
	load_weights();
	forward(weights, WEIGHTS);
	forward(weights, WEIGHTS);
	push_weights_out();
	bring_weights_back();
}

static void stop(void)
{
	forward(weights, WEIGHTS);
	framework_check();
	free_maps();
	CU(cuMemFree_v2(table));
	framework_stop();
	CHECK(!on_simulator() || !sim_live_objects());
}

static void change_unseen(void)
{
	for (size_t i = 0; i < WEIGHTS; i++) {
		struct tensor entry = { table + i * sizeof(u64), UNIT, weights[i].seed };

		run(THROUGH_A_TABLE, &entry, &entry);
		weights[i].seed = entry.seed;
	}
}

static void unchanged(void)
{
	start();
	push_weights_out();
	stop();
}

static void changed(void)
{
	start();
	change_unseen();
	framework_check();
	push_weights_out();
	stop();
}

/* Each weight has it at another place. The shim sees neither copy. */
static void flip_a_bit(size_t index, u8 *before)
{
	CUdeviceptr addr = weights[index].addr + (UNIT - 1) * index / (WEIGHTS - 1);
	typeof(cuMemcpyDtoH_v2) *download = gpu_unhooked("cuMemcpyDtoH_v2");
	typeof(cuMemcpyHtoD_v2) *upload = gpu_unhooked("cuMemcpyHtoD_v2");
	u8 byte;

	CU(download(&byte, addr, 1));
	*before = byte;
	byte ^= 1 << index % 8;
	CU(upload(addr, &byte, 1));
}

static void one_bit_changed(void)
{
	u8 first[WEIGHTS], second;

	start();
	framework_check();
	for (size_t i = 0; i < WEIGHTS; i++)
		flip_a_bit(i, &first[i]);
	push_weights_out();
	for (size_t i = 0; i < WEIGHTS; i++) {
		flip_a_bit(i, &second);
		CHECK_EQ(first[i] ^ second, 1 << i % 8);
	}
	CU(cuCtxSynchronize());
	stop();
}

static void *resume(void *unused)
{
	usleep(200000);
	sim_stall(false);
	return unused;
}

/* There are spares, but nothing has come back, so nothing has a twin. */
static void start_with_spares(void)
{
	framework_start();
	push_weights_out();
	load_weights();
	free_maps();
}

/* Kernels that the shim cannot see into write the weights while those are being copied. */
static void changed_during_the_wait(void)
{
	pthread_t thread;

	start_with_spares();
	for (size_t i = 0; i < MAPS; i++) {
		for (int round = 0; round < (on_simulator() ? 1 : BUSY_ROUNDS); round++)
			change_unseen();
		if (on_simulator()) {
			sim_stall(true);
			CHECK(!pthread_create(&thread, NULL, resume, NULL));
		}
		maps[i] = gpu_alloc(LARGE);
		CHECK(!on_simulator() || !pthread_join(thread, NULL));
	}
	stop();
}

static void the_wait_runs_out(void)
{
	start_with_spares();
	change_unseen();
	sim_stall(true);
	push_weights_out();
	sim_stall(false);
	stop();
}

static void freed_ram_is_used_again(void)
{
	CUdeviceptr saved[14];
	size_t held = 0;

	framework_start();
	tensor_new(UNIT);
	for (int step = 0; step < 3; step++) {
		for (size_t i = 0; i < ARRAY_SIZE(saved); i++)
			saved[i] = gpu_alloc(LARGE);
		held = step ? held : sim_bytes_held(SIM_HOST);
		for (size_t i = 0; i < ARRAY_SIZE(saved); i++)
			CU(cuMemFree_v2(saved[i]));
		CHECK_GE(held, 4 * LARGE);
		CHECK_GE(sim_bytes_held(SIM_HOST), held);
		CHECK_LE(sim_bytes_held(SIM_HOST), held + UNIT);
	}
	framework_stop();
	CHECK_EQ(sim_bytes_held(SIM_HOST), 0);
}

/* The free is put off, so its RAM becomes spares only once the next request is being served. */
static void spares_never_cost_an_allocation(void)
{
	size_t size = 72 * UNIT;
	CUdeviceptr addr;

	framework_start();
	load(weights, WEIGHTS / 2);
	addr = gpu_alloc(size);
	CU(cuStreamBeginCapture_v2(gpu.stream, CU_STREAM_CAPTURE_MODE_RELAXED));
	CU(cuMemFree_v2(addr));
	CU(cuGraphExecDestroy(gpu_instantiate(gpu.stream)));
	CU(cuMemFree_v2(gpu_alloc(size)));
	framework_stop();
}

static void spares_go_with_the_model(void)
{
	framework_start();
	load(weights, 2);
	CU(cuMemFree_v2(gpu_alloc(WEIGHTS * UNIT)));
	run(POINTWISE, weights, NULL);
	CHECK(sim_bytes_held(SIM_HOST));
	for (int tenths = 0; sim_bytes_held(SIM_HOST); tenths++) {
		CHECK_LE(tenths, 200);
		run(POINTWISE, weights, NULL);
		usleep(100000);
	}
	framework_stop();
}

static const struct test_case cases[] = {
	CASE(unchanged),
	CASE(changed),
	CASE(one_bit_changed),
	CASE(changed_during_the_wait),
	CASE(the_wait_runs_out),
	CASE(freed_ram_is_used_again),
	CASE(spares_never_cost_an_allocation),
	CASE(spares_go_with_the_model),
};

TEST_MAIN(cases)
