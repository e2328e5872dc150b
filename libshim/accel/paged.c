#include "accel/paged.h"

#include "disk/pager.h"

/* Enough to keep every reader busy while a small matrix is used. */
#define READ_AHEAD (16 * MiB)

/* The host functions. They may not call the driver, and take no lock but the pager's. */

static struct gb_pager *pager_of(const struct gb_weight *weight)
{
	return weight->model->region->pager;
}

/*
 * Every token reads every matrix, so recency would evict each just before its use. Instead the
 * same share of each is kept, and the disk has work all through the step.
 */
static void want_whole(const struct gb_weight *weight)
{
	const struct gb_model *model = weight->model;
	struct gb_pager *pager = pager_of(weight);
	size_t room = sub_floor(gb_pager_capacity(pager), 2 * model->region->cache_floor);
	double share = (double)room / (double)max_size(model->paged_matrices, room + 1);
	size_t kept = gb_is_dense(weight->tensor) ? (size_t)((double)weight->span * share) : 0;

	gb_pager_want(pager, weight->tensor->offset, kept, true);
	gb_pager_want(pager, weight->tensor->offset + kept, weight->span - kept, false);
}

/* What came next last time. Beside the kept shares, the cache has room for @cache_floor of it. */
static void want_ahead(const struct gb_weight *weight)
{
	size_t bytes = 0, room = weight->model->region->cache_floor;

	while (bytes < READ_AHEAD && (weight = weight->read_next)) {
		if (bytes && bytes + weight->span > room)
			return;
		want_whole(weight);
		bytes += weight->span;
	}
}

static void read_whole(void *data)
{
	struct gb_weight *weight = data;
	struct gb_model *model = weight->model;

	gb_pager_begin(pager_of(weight));
	want_whole(weight);
	gb_pager_fetch(pager_of(weight));

	if (model->last_read)
		model->last_read->read_next = weight;
	model->last_read = weight;
	want_ahead(weight);
	gb_pager_end(pager_of(weight));
}

/* A token's experts are kept. Those of a batch, which has tails too, are a scan. */
static void want_experts(const struct gb_weight *weight, bool batch)
{
	const struct gb_tensor *tensor = weight->tensor;
	const u8 *needs = weight->model->needs;

	for (size_t e = 0; e < tensor->experts; e++) {
		size_t start = tensor->offset + e * tensor->stride;

		if (needs[e] == GB_NEEDS_ALL)
			gb_pager_want(pager_of(weight), start, tensor->stride, !batch);
		if (needs[e] != GB_NEEDS_NOTHING && batch)
			gb_pager_want(pager_of(weight), start + tensor->stride, GB_TAIL, false);
	}
}

static void read_experts(struct gb_weight *const weights[], unsigned int count, bool batch)
{
	struct gb_pager *pager = pager_of(weights[0]);

	gb_pager_begin(pager);
	for (unsigned int i = 0; i < count; i++)
		want_experts(weights[i], batch);
	gb_pager_fetch(pager);
	gb_pager_end(pager);
}

static void read_misses(void *data)
{
	const struct gb_group *group = data;

	read_experts(group->members, group->count, false);
}

static void read_batch(void *data)
{
	struct gb_weight *weight = data;

	read_experts(&weight, 1, true);
}

CUresult gb_paged_copy(const struct gb_helpers *helpers, CUstream stream, CUdeviceptr dst,
		       struct gb_weight *weight)
{
	struct gb_paged_copy copy = { { (u8 *)dst, (const u8 *)weight->addr, weight->span },
				      gb_model_paging(weight->model) };
	CUresult err = gb_cu.cuLaunchHostFunc(stream, read_whole, weight);

	return err ? err : gb_helper_launch(helpers, GB_COPY_PAGED, stream, &copy);
}

static CUresult ask_and_read(const struct gb_helpers *helpers, CUstream stream, struct gb_ask ask,
			     void (*read)(void *data), void *data)
{
	CUresult err;

	ask.needs = helpers->mirror_on_gpu->needs;
	err = gb_helper_launch(helpers, GB_ASK, stream, &ask);
	return err ? err : gb_cu.cuLaunchHostFunc(stream, read, data);
}

CUresult gb_paged_fetch(const struct gb_helpers *helpers, CUstream stream, struct gb_group *group)
{
	struct gb_ask ask = { .head = group->bank->table.head,
			      .gather.experts = group->bank->experts };

	return ask_and_read(helpers, stream, ask, read_misses, group);
}

CUresult gb_paged_gather(const struct gb_helpers *helpers, CUstream stream,
			 struct gb_weight *weight, const struct gb_gather *gather)
{
	return ask_and_read(helpers, stream, (struct gb_ask){ .gather = *gather }, read_batch,
			    weight);
}
