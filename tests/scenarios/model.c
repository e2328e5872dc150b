/* Random allocations, frees, writes and pool changes, checked against a list of what is live. */
#include <stdio.h>

#include "common/random.h"
#include "scenarios/card.h"

#define MAX_BLOCKS 24
#define POOL_STEP (2 * GRANULE)
#define MAX_POOL (8 * POOL_STEP)

struct block {
	CUdeviceptr addr;
	size_t size;
	u64 seed;
	bool ordered;
};

struct model {
	struct gpu gpu;
	uint64_t random;
	size_t capacity; /* reported free at the start */
	struct block blocks[MAX_BLOCKS], pool;
	size_t count;
	unsigned int refused;
	CUmemoryPool mempool; /* NULL unless some allocations are stream-ordered */
};

/* The least and the most that the live blocks can take: a small one may have a whole granule. */
static size_t live_bytes(const struct model *m, bool most)
{
	size_t bytes = m->pool.size;

	for (size_t i = 0; i < m->count; i++) {
		size_t size = m->blocks[i].size;
		bool whole = most || (size > GRANULE / 2 && !m->blocks[i].ordered);

		bytes += whole ? round_up(size, GRANULE) : size;
	}
	return bytes;
}

static size_t idle_bytes(const struct model *m)
{
	cuuint64_t reserved = 0, used = 0;

	if (m->mempool) {
		CU(cuMemPoolGetAttribute(m->mempool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT,
					 &reserved));
		CU(cuMemPoolGetAttribute(m->mempool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT, &used));
	}
	return reserved - used;
}

static void check_accounts(const struct model *m)
{
	size_t avail = gpu_free_bytes(), held;

	CHECK_GE(avail, sub_floor(m->capacity, live_bytes(m, true)));
	CHECK_LE(avail, sub_floor(m->capacity, live_bytes(m, false)));
	if (!on_simulator())
		return;
	held = sim_bytes_held(0) + sim_bytes_held(SIM_HOST) - idle_bytes(m);
	CHECK_EQ(avail, sub_floor(CARD_VRAM + CARD_RAM - CARD_SLACK, held));
	check_budgets_were_kept();
}

static void rewrite(struct model *m, struct block *block)
{
	block->seed = random_next(&m->random);
	gpu_fill(&m->gpu, block->addr, block->size, block->seed);
}

/* Only queued, so that there is usually work in flight when memory moves. */
static void compare(const struct model *m, const struct block *block)
{
	gpu_compare(&m->gpu, block->addr, block->size, block->seed);
}

/* A request may be refused only if it is for more than was reported free. */
static bool granted(struct model *m, CUresult err, size_t size, size_t avail)
{
	if (!err)
		return true;
	CHECK_EQ(err, CUDA_ERROR_OUT_OF_MEMORY);
	CHECK_GE(size, avail + 1);
	m->refused++;
	return false;
}

static void allocate(struct model *m)
{
	static const size_t limits[] = { 4 * KiB, 2 * MiB, HOT, 4 * HOT, BIG };
	size_t avail = gpu_free_bytes(), kind = random_below(&m->random, ARRAY_SIZE(limits) + 1);
	struct block *block = &m->blocks[m->count];
	CUresult err;

	if (m->count == MAX_BLOCKS)
		return;
	if (kind < ARRAY_SIZE(limits))
		block->size = 1 + random_below(&m->random, limits[kind]);
	else
		block->size = clamp_size(avail, 1, 4 * HOT);
	block->ordered = m->mempool && random_below(&m->random, 2);
	err = block->ordered ? cuMemAllocAsync(&block->addr, block->size, m->gpu.stream) :
			       cuMemAlloc_v2(&block->addr, block->size);
	if (!granted(m, err, block->size, avail))
		return;

	CHECK(block->addr % 256 == 0);
	for (const struct block *other = m->blocks; other < block; other++)
		CHECK(block->addr >= other->addr + other->size ||
		      other->addr >= block->addr + block->size);
	m->count++;
	CHECK_LE(live_bytes(m, false), CARD_VRAM + CARD_RAM);
	rewrite(m, block);
}

static void free_block(struct model *m, struct block *block)
{
	compare(m, block);
	CU(block->ordered ? cuMemFreeAsync(block->addr, m->gpu.stream) : cuMemFree_v2(block->addr));
	*block = m->blocks[--m->count];
}

static void grow_pool(struct model *m)
{
	CUmemAllocationProp prop = gpu_memory_at(CU_MEM_LOCATION_TYPE_DEVICE, 0);
	size_t avail = gpu_free_bytes();

	if (m->pool.size == MAX_POOL ||
	    !granted(m, gpu_try_map(0, m->pool.addr + m->pool.size, POOL_STEP, prop), POOL_STEP,
		     avail))
		return;
	compare(m, &m->pool);
	m->pool.size += POOL_STEP;
	rewrite(m, &m->pool);
}

static void empty_pool(struct model *m)
{
	CHECK(gpu_holds(&m->gpu, m->pool.addr, m->pool.size, m->pool.seed));
	if (m->pool.size)
		CU(cuMemUnmap(m->pool.addr, m->pool.size));
	m->pool.size = 0;
}

static void step(struct model *m)
{
	size_t choice = random_below(&m->random, 20);
	struct block *some = &m->blocks[random_below(&m->random, max_size(m->count, 1))];

	if (choice < 9 || !m->count)
		allocate(m);
	else if (choice < 14)
		free_block(m, some);
	else if (choice < 15)
		rewrite(m, some);
	else if (choice < 16)
		CHECK(gpu_holds(&m->gpu, some->addr, some->size, some->seed));
	else if (choice < 19)
		grow_pool(m);
	else
		empty_pool(m);
	check_accounts(m);
}

/* Takes a seed, a number of steps, and 1 to use a pool too. Prints the number of refusals. */
static void random_walk(void)
{
	struct model m = { .gpu = gpu_open(0), .random = case_number(0) };

	if (case_number(2))
		m.mempool = gpu_keeping_pool(0);
	m.capacity = gpu_free_bytes();
	CU(cuMemAddressReserve(&m.pool.addr, MAX_POOL, 0, 0, 0));
	for (size_t left = case_number(1); left; left--)
		step(&m);

	while (m.count)
		free_block(&m, m.blocks);
	empty_pool(&m);
	if (m.mempool)
		CU(cuMemPoolTrimTo(m.mempool, 0));
	CHECK_EQ(gpu_free_bytes(), m.capacity);
	CU(cuMemAddressFree(m.pool.addr, MAX_POOL));
	gpu_close(&m.gpu);
	check_nothing_is_left();
	printf("%u\n", m.refused);
}

static const struct test_case cases[] = { CASE(random_walk) };

TEST_MAIN(cases)
