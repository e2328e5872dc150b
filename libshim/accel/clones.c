#include "accel/clones.h"

/* A clone keeps its address modulo this, as no allocation of the driver's is aligned to less. */
#define ALIGNMENT 256
/* Kernels read a little past their inputs, and discard it. */
#define GAP (16 * KiB)
/* What an engine's pool aligns each piece of scratch to. */
#define POOL_ALIGNMENT 128
/* The least that can be mapped into a reserved range. */
#define LEAST_MAPPING (2 * MiB)

/* To the end of the driver's allocation, or of what is mapped of a pool that grows. */
static size_t rest_of_allocation(CUdeviceptr addr)
{
	CUpointer_attribute attrs[] = { CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
					CU_POINTER_ATTRIBUTE_RANGE_SIZE };
	CUdeviceptr start = 0, end = addr;
	size_t size = 0;

	if (!gb_memory_type(addr) ||
	    gb_cu.cuPointerGetAttributes(2, attrs, (void *[]){ &start, &size }, addr))
		return 0;
	do
		end = round_down(end, LEAST_MAPPING) + LEAST_MAPPING;
	while (end < start + size && gb_memory_type(end));
	return sub_floor(min_size(end, start + size), addr);
}

/*
 * How much the kernel can reach through @word; 0 if that is taken for a number. Two integers in a
 * struct can read as an address, and must not be changed. So there a word counts only if it starts
 * a tensor, or could start a piece of a pool. Sets @tensor unless it is in a pool.
 */
static size_t reach(const struct gb_binding *binding, const struct gb_word *word, bool *tensor)
{
	const struct gb_region *region = gb_region_find(word->value);
	const struct gb_step *step = binding->step;
	bool starts = false;
	size_t size;

	if (binding->call.signature->params[word->param].size % sizeof(word->value) ||
	    (region && region->trust == GB_TRUST_WEIGHTS) ||
	    (!region && !gb_memory_type(word->value)))
		return 0;
	size = step->source->extent(step, word->value, &starts);
	*tensor = size;
	if (size)
		return word->alone || starts ? size : 0;
	if (region)
		return word->alone ? region->range.start + region->range.size - word->value : 0;
	return word->alone || word->value % POOL_ALIGNMENT == 0 ? rest_of_allocation(word->value) :
								  0;
}

/* Ranges that overlap become one, so that what aliases in the program aliases in a set too. */
static void add_range(struct gb_clones *clones, struct gb_range range)
{
	for (unsigned int i = 0; i < clones->range_count;) {
		struct gb_range other = clones->ranges[i];
		uint64_t end = max_size(range.start + range.size, other.start + other.size);

		if (!gb_ranges_overlap(range, other)) {
			i++;
			continue;
		}
		range.start = min_size(range.start, other.start);
		range.size = end - range.start;
		clones->ranges[i] = clones->ranges[--clones->range_count];
		i = 0;
	}
	clones->ranges[clones->range_count++] = range;
}

static bool holds_any(struct gb_range range, const CUdeviceptr *addrs, unsigned int count)
{
	for (unsigned int i = 0; i < count; i++)
		if (addrs[i] - range.start < range.size)
			return true;
	return false;
}

/* Appends to the set the ranges that hold one of the @count addresses, or those that hold none. */
static void lay_out(struct gb_clones *clones, const CUdeviceptr *addrs, unsigned int count,
		    bool holding)
{
	for (unsigned int i = 0; i < clones->range_count; i++) {
		struct gb_range range = clones->ranges[i];

		if (holds_any(range, addrs, count) != holding)
			continue;
		clones->offsets[i] = clones->size + range.start % ALIGNMENT;
		clones->size = round_up(clones->offsets[i] + range.size + GAP, ALIGNMENT);
	}
}

bool gb_clones_find(struct gb_clones *clones, const struct gb_binding *binding)
{
	CUdeviceptr tensors[GB_MAX_CLONED];
	unsigned int tensor_count = 0;

	*clones = (struct gb_clones){ 0 };
	gb_for_each_word(word, &binding->call) {
		const struct gb_operand *operand = gb_operand_at(binding, &word);
		bool tensor = false;
		size_t size;

		size = operand && operand != binding->named_ids ? 0 :
								  reach(binding, &word, &tensor);
		if (!size)
			continue;
		if (clones->word_count == GB_MAX_CLONED)
			return false;
		clones->words[clones->word_count++] = word;
		if (tensor)
			tensors[tensor_count++] = word.value;
		add_range(clones, (struct gb_range){ word.value, size });
	}
	lay_out(clones, tensors, tensor_count, true);
	clones->tensors_size = clones->size;
	lay_out(clones, tensors, tensor_count, false);
	return true;
}

bool gb_clones_locate(const struct gb_clones *clones, struct gb_range range, size_t *offset)
{
	for (unsigned int i = 0; i < clones->range_count; i++) {
		size_t into = range.start - clones->ranges[i].start;

		if (into < clones->ranges[i].size && range.size <= clones->ranges[i].size - into) {
			*offset = clones->offsets[i] + into;
			return true;
		}
	}
	return false;
}

CUresult gb_clones_fill(const struct gb_clones *clones, const struct gb_helpers *helpers,
			CUstream stream, CUdeviceptr set)
{
	CUresult err = CUDA_SUCCESS;

	for (unsigned int i = 0; !err && i < clones->range_count; i++)
		err = gb_helper_copy(helpers, stream, set + clones->offsets[i],
				     clones->ranges[i].start, clones->ranges[i].size);
	return err;
}

struct redirection {
	const struct gb_clones *clones;
	const struct gb_binding *binding;
	CUdeviceptr set;
};

static CUdeviceptr redirect(const struct gb_word *word, const void *data)
{
	const struct redirection *to = data;
	const struct gb_operand *operand = gb_operand_at(to->binding, word);
	size_t offset;

	if (operand && operand->copy)
		return operand->copy;
	for (unsigned int i = 0; i < to->clones->word_count; i++)
		if (gb_same_place(&to->clones->words[i], word) &&
		    gb_clones_locate(to->clones, (struct gb_range){ word->value, 1 }, &offset))
			return to->set + offset;
	return word->value;
}

CUresult gb_clones_launch(const struct gb_clones *clones, const struct gb_binding *binding,
			  CUstream stream, CUdeviceptr set)
{
	struct redirection to = { clones, binding, set };

	return gb_call_launch(&binding->call, (struct gb_variant){ stream, redirect, &to, false });
}
