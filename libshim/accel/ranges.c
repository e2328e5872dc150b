#include "accel/ranges.h"

#include "base/lock.h"
#include "memory/transfer.h"

static bool is_chosen(const struct gb_ranges *ranges, size_t index)
{
	return index < ranges->count &&
	       (!ranges->chosen || ranges->chosen[index / 32] >> index % 32 & 1);
}

/*
 * The copy engine does it, which reads RAM faster than a kernel and leaves the cores to the
 * program. Each copy has a fixed cost, so neighbours that touch go in one.
 */
CUresult gb_stage_ranges(CUdeviceptr copy, struct gb_ranges ranges, CUstream stream)
{
	CUresult err = CUDA_SUCCESS;

	gb_assert_held(GB_RANK_GATE);
	for (size_t i = 0; !err && i < ranges.count; i++) {
		size_t start = i * ranges.stride, end;

		if (!is_chosen(&ranges, i))
			continue;
		while (ranges.size >= ranges.stride && is_chosen(&ranges, i + 1))
			i++;
		end = min_size(i * ranges.stride + ranges.size, ranges.span);
		err = gb_transfer_fetch(copy + start, ranges.start + start, end - start, stream);
	}
	return err;
}
