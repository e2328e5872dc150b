/* Proves that a tier works on this driver and card before a program's data goes into it. */
#include <stdio.h>
#include <string.h>

#include "tiers/pattern_kernels.h"
#include "tiers/tier.h"

GB_EMBED_TEXT(gb_pattern_ptx, "libshim/tiers/pattern_kernels.ptx");

static CUresult run_kernel(CUmodule module, const char *name, CUstream stream, struct gb_pattern *p)
{
	CUfunction f;
	CUresult err = gb_cu.cuModuleGetFunction(&f, module, name);

	return err ? err : gb_launch_own(f, GB_PATTERN_BLOCKS, GB_PATTERN_THREADS, stream, p);
}

/* The last word of the range is the check's verdict; the pattern fills the rest. */
static CUresult exercise(CUmodule module, CUstream stream, CUdeviceptr addr, size_t half)
{
	CUdeviceptr verdict = addr + 2 * half - sizeof(u64);
	struct gb_pattern p = { (u64 *)addr, 2 * half / sizeof(u64) - 1, addr, (u32 *)verdict };
	u64 seam[2] = { 0 }, after_seam = half / sizeof(u64);
	u32 wrong = 1;
	CUresult err, drained;

	err = gb_cu.cuMemsetD8Async(verdict, 0, sizeof(wrong), stream);
	if (!err)
		err = run_kernel(module, "gb_pattern_fill", stream, &p);
	if (!err)
		err = run_kernel(module, "gb_pattern_check", stream, &p);
	for (size_t i = 0; !err && i < ARRAY_SIZE(seam); i++)
		err = gb_cu.cuMemcpyDtoHAsync_v2(
			&seam[i], (CUdeviceptr)&p.words[after_seam - 1 + i], sizeof(u64), stream);
	if (!err)
		err = gb_cu.cuMemcpyDtoHAsync_v2(&wrong, verdict, sizeof(wrong), stream);

	/* After a failure too: the range is about to be unmapped. */
	drained = gb_cu.cuStreamSynchronize(stream);
	if (err || drained)
		return err ? err : drained;
	if (wrong || seam[0] != gb_pattern_word(p.seed, after_seam - 1) ||
	    seam[1] != gb_pattern_word(p.seed, after_seam))
		return GB_WRONG_DATA;
	return CUDA_SUCCESS;
}

static CUresult test_range(CUdeviceptr addr, size_t half, void *unused)
{
	CUmodule module;
	CUstream stream;
	CUresult err;

	(void)unused;
	/* The module stays until its context goes: unloading would wait for the whole device. */
	err = gb_cu.cuModuleLoadData(&module, gb_pattern_ptx);
	if (!err)
		err = gb_cu.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING);
	if (err)
		return err;
	err = exercise(module, stream, addr, half);
	gb_cu.cuStreamDestroy_v2(stream);
	return err;
}

static CUresult test_imported(struct gb_backing sample)
{
	size_t half = sample.size;
	CUdeviceptr addr;
	CUresult err;

	sample.size = 2 * half;
	err = sample.tier->import(&sample, &addr);
	if (err)
		return err;
	err = test_range(addr, half, NULL);
	gb_backing_remove(&sample, addr);
	return err;
}

CUresult gb_tier_selftest(struct gb_backing sample)
{
	CUstreamCaptureMode mode = gb_relax_capture_mode();
	CUresult err;

	err = sample.tier->import ? test_imported(sample) :
				    gb_beside_vram(sample, false, test_range, NULL);
	gb_restore_capture_mode(mode);
	return err;
}

/* From the host to VRAM, over the seam and back to another place, and to the host again. */
static CUresult copy_around(CUdeviceptr addr, size_t half, void *stream)
{
	u64 sent[64], found[ARRAY_SIZE(sent)] = { 0 };
	CUdeviceptr back = addr + sizeof(sent);
	CUresult err, drained;

	for (size_t i = 0; i < ARRAY_SIZE(sent); i++)
		sent[i] = gb_pattern_word(addr, i);
	err = gb_cu.cuMemcpyHtoDAsync_v2(addr, sent, sizeof(sent), stream);
	if (!err)
		err = gb_cu.cuMemcpyAsync(addr + half, addr, sizeof(sent), stream);
	if (!err)
		err = gb_cu.cuMemcpyAsync(back, addr + half, sizeof(sent), stream);
	if (!err)
		err = gb_cu.cuMemcpyDtoHAsync_v2(found, back, sizeof(found), stream);
	drained = gb_cu.cuStreamSynchronize(stream);
	if (err || drained)
		return err ? err : drained;
	return memcmp(sent, found, sizeof(sent)) ? GB_WRONG_DATA : CUDA_SUCCESS;
}

CUresult gb_tier_copytest(struct gb_backing sample)
{
	CUstreamCaptureMode mode = gb_relax_capture_mode();
	CUstream stream;
	CUresult err = gb_cu.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING);

	if (!err) {
		err = gb_beside_vram(sample, sample.tier->registered, copy_around, stream);
		gb_cu.cuStreamDestroy_v2(stream);
	}
	gb_restore_capture_mode(mode);
	return err;
}

struct gb_selftest_text gb_selftest_problem(CUresult err)
{
	struct gb_selftest_text problem = { "it gave wrong data" };

	if (err != GB_WRONG_DATA)
		snprintf(problem.text, sizeof(problem.text), "CUDA error %d", err);
	return problem;
}
