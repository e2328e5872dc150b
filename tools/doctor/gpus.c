/*
 * The checks that need the driver. Each runs in a child of its own, so that one fault neither ends
 * the command nor is blamed on the next check.
 */
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "../machine.h"
#include "base/file.h"
#include "base/loader.h"
#include "base/size.h"
#include "budget/headroom.h"
#include "cost/measure.h"
#include "cost/speeds.h"
#include "findings.h"
#include "tiers/tier.h"

#define NO_VRAM "Stop the programs that nvidia-smi lists, and try again."
#define BROKEN "Look for NVRM in dmesg. Reboot, and if it stays so, install the driver again."

struct gpu {
	struct gb_card card;
	char name[96];
	bool integrated, usable;
};

struct census {
	int err, version, count;
	struct gpu gpus[GB_MAX_DEVICES];
};

struct probe {
	CUresult (*run)(struct probe *probe);
	/* Of the test. Its tier is NULL for the others. */
	struct gb_backing sample;

	int err;
	size_t granule, avail, speed;
	struct gb_speeds remembered;
	struct gb_pci_link link;
	int allowed;
	bool nvlink;
};

/* Once it is, nothing more is asked of it. */
static bool stuck;

static bool ask(const struct gb_finding *finding, void (*question)(void *), void *data, size_t size)
{
	enum gb_ending ending = stuck ? GB_HUNG : gb_ask_apart(question, data, size);

	if (ending == GB_CRASHED)
		gb_find(finding, GB_FAILURE, BROKEN,
			"the process that asked the driver has crashed");
	if (ending == GB_HUNG && !stuck)
		gb_find(finding, GB_FAILURE, BROKEN,
			"the driver has not answered in %u s, so its other checks are left out",
			gb_patience_ms() / 1000);
	stuck = ending == GB_HUNG;
	return ending == GB_ANSWERED;
}

static void take_census(void *data)
{
	struct census *census = data;

	census->err = gb_card_start();
	if (census->err)
		return;
	census->version = gb_driver_version();
	for (CUdevice dev = 0; dev < GB_MAX_DEVICES; census->count = ++dev) {
		struct gpu *gpu = &census->gpus[dev];

		if (!gb_card_describe(&gpu->card, dev))
			break;
		gpu->integrated = gb_device_attribute(dev, CU_DEVICE_ATTRIBUTE_INTEGRATED, 0);
		if (!gb_card_name(dev, gpu->name, sizeof(gpu->name)))
			strcpy(gpu->name, "unnamed");
	}
}

static bool check_driver(struct census *census)
{
	struct gb_finding finding = gb_check("driver", GB_NO_GPU);
	enum gb_verdict verdict = GB_OK;
	const char *lack = "";
	char release[32];

	if (!ask(&finding, take_census, census, sizeof(*census)))
		return false;
	if (!census->count) {
		gb_explain_no_gpu(census->err ? census->err : CUDA_ERROR_INVALID_DEVICE);
		return false;
	}
	if (census->version < GB_OLDEST_DRIVER) {
		verdict = GB_FAILURE;
		lack = ", which is too old";
	} else if (census->version < GB_PARAM_INFO_SINCE) {
		verdict = GB_WARNING;
		lack = ", with which spilled weights are read in place, slowly";
	}
	if (!gb_read_line(GB_ROOTED("/sys/module/nvidia/version"), 0, release, sizeof(release)))
		strcpy(release, "of an unknown release");
	gb_figure(&finding, "cuda_version", (size_t)census->version);
	gb_find(&finding, verdict, verdict ? "Install NVIDIA's driver 550 or later." : NULL,
		"%s, for CUDA %d.%d%s", release, census->version / 1000,
		census->version % 1000 / 10, lack);
	return verdict != GB_FAILURE;
}

static void in_context(void *data)
{
	struct probe *probe = data;

	probe->err = gb_card_start();
	if (!probe->err)
		probe->err = gb_card_enter(probe->sample.dev);
	if (probe->err)
		return;
	probe->granule = gb_tier_granule(probe->sample.dev);
	probe->sample.size = probe->granule;
	probe->err = probe->run(probe);
}

static bool try(const struct gb_finding *finding, struct probe *probe)
{
	probe->sample.dev = finding->gpu;
	return ask(finding, in_context, probe, sizeof(*probe));
}

static CUresult look(struct probe *probe)
{
	size_t total;

	return gb_cu.cuMemGetInfo_v2(&probe->avail, &total);
}

static bool check_card(int ordinal, const struct gpu *gpu)
{
	struct gb_finding finding = gb_check("gpu", ordinal);
	struct probe probe = { .run = look };

	if (!try(&finding, &probe))
		return false;
	gb_figure(&finding, "total_bytes", gpu->card.total);
	if (probe.err) {
		gb_find(&finding, GB_FAILURE,
			probe.err == CUDA_ERROR_OUT_OF_MEMORY ? NO_VRAM : BROKEN,
			"%s gives no context (CUDA error %d)", gpu->name, probe.err);
	} else if (!probe.granule) {
		gb_find(&finding, GB_FAILURE,
			"Hide it with CUDA_VISIBLE_DEVICES: GreenBoost leaves such a GPU alone.",
			"%s has no virtual memory management", gpu->name);
	} else {
		gb_figure(&finding, "free_bytes", probe.avail);
		gb_find(&finding, GB_OK, NULL, "%s at %s, with %s of %s free", gpu->name,
			gpu->card.bus_id, GB_SIZE(probe.avail), GB_SIZE(gpu->card.total));
	}
	return !probe.err && probe.granule;
}

/* An idle card slows its link down, so that is read straight after the copies. */
static CUresult load_link(struct probe *probe)
{
	struct gb_card card;

	if (!gb_card_describe(&card, probe->sample.dev))
		return CUDA_ERROR_INVALID_DEVICE;
	probe->speed = gb_measure_link(probe->sample.dev);
	probe->link = gb_pci_link(gb_root(), card.bus_id, "current");
	probe->remembered = gb_speeds_recall(&card);
	return CUDA_SUCCESS;
}

static double gb_s(size_t speed)
{
	return (double)speed / 1e9;
}

/* Runs differ by less. */
static bool is_far(size_t a, size_t b)
{
	return a > b / 2 * 3 || b > a / 2 * 3;
}

static void check_link(int ordinal, const struct gpu *gpu)
{
	struct gb_finding finding = gb_check("link-speed", ordinal);
	struct probe probe = { .run = load_link };
	size_t most;

	if (!try(&finding, &probe))
		return;
	if (!probe.speed) {
		gb_find(&finding, GB_WARNING, "Free some RAM and VRAM, and try again.",
			"no copy could be timed, so the link is not judged");
		return;
	}
	most = gb_check_slot(ordinal, gpu->card.bus_id, probe.link);
	gb_figure(&finding, "bytes_per_second", probe.speed);
	if (probe.speed < most / 2)
		gb_find(&finding, GB_WARNING,
			"Try again with the GPU idle. Then see that the RAM fills two channels.",
			"%.1f GB/s from RAM, on a link that can carry %.1f", gb_s(probe.speed),
			gb_s(most));
	else if (probe.remembered.link && is_far(probe.speed, probe.remembered.link))
		gb_find(&finding, GB_WARNING,
			"If the GPU is idle, delete ~/.cache/greenboost to have it measured again.",
			"%.1f GB/s from RAM, but plan and --report auto remember %.1f",
			gb_s(probe.speed), gb_s(probe.remembered.link));
	else
		gb_find(&finding, GB_OK, NULL, "%.1f GB/s from RAM", gb_s(probe.speed));
}

static void check_ram_speed(const struct gb_options *opts)
{
	struct gb_finding finding = gb_check("ram-speed", GB_NO_GPU);
	size_t speed = opts->ram_speed ? opts->ram_speed : gb_measure_ram();

	if (!speed) {
		gb_find(&finding, GB_WARNING, "Free some RAM, and try again.",
			"too little RAM is free to measure it");
		return;
	}
	gb_figure(&finding, "bytes_per_second", speed);
	gb_find(&finding, opts->ram_speed ? GB_NOTE : GB_OK, NULL, "%.1f GB/s to the processors%s",
		gb_s(speed), opts->ram_speed ? ", as the option ram-speed says" : "");
}

static CUresult selftest(struct probe *probe)
{
	return gb_tier_selftest(probe->sample);
}

static const char *backend_fix(const struct gb_tier *tier, int err)
{
	if (tier == &gb_tier_driver && gb_driver_ram_sandboxed())
		return "A seccomp profile blocks get_mempolicy. In Docker, --cap-add SYS_NICE "
		       "allows it.";
	if (tier == &gb_tier_anon && err == CUDA_ERROR_NOT_SUPPORTED)
		return "It needs Linux 5.7. Without it, a mixture of experts only loads more slowly.";
	if (err == CUDA_ERROR_OUT_OF_MEMORY)
		return tier == &gb_tier_pool ? "Make the pool larger, or free some VRAM." :
					       "Free some RAM and VRAM, and try again.";
	return "Update NVIDIA's driver, and look for NVRM in dmesg.";
}

static void check_backends(int ordinal, const struct gpu *gpu, int chosen, bool pool)
{
	static const struct {
		const char *check;
		const struct gb_tier *tier;
	} backends[] = {
		[GB_BACKEND_POOL] = { "backend-pool", &gb_tier_pool },
		[GB_BACKEND_DRIVER] = { "backend-driver", &gb_tier_driver },
		[GB_BACKEND_MEMFD] = { "backend-memfd", &gb_tier_memfd },
		[GB_BACKEND_ANON] = { "backend-anon", &gb_tier_anon },
	};
	int last = gpu->integrated ? GB_BACKEND_POOL : GB_BACKEND_ANON;
	struct gb_finding finding;
	bool any = false;

	for (int backend = pool ? GB_BACKEND_POOL : GB_BACKEND_DRIVER; backend <= last; backend++) {
		struct probe probe = { .run = selftest, .sample.tier = backends[backend].tier };

		finding = gb_check(backends[backend].check, ordinal);
		if (!try(&finding, &probe))
			continue;
		/* Unless it is chosen, anon holds only experts, so it stands in for no other. */
		any |= !probe.err && (backend != GB_BACKEND_ANON || backend == chosen);
		if (probe.err)
			gb_find(&finding, backend == chosen ? GB_FAILURE : GB_WARNING,
				backend_fix(probe.sample.tier, probe.err),
				"it failed its self-test (%s)",
				gb_selftest_problem(probe.err).text);
		else
			gb_find(&finding, GB_OK, NULL, "a kernel wrote and read back through it");
	}
	finding = gb_check("backends", ordinal);
	if (!any && !stuck)
		gb_find(&finding, GB_FAILURE,
			gpu->integrated ?
				"An integrated GPU can use only the pool of greenboost.ko." :
				"Follow the fix of one of them.",
			"none works, so nothing can spill to RAM");
}

static CUresult borrow(struct probe *probe)
{
	struct gb_backing sample = probe->sample;
	CUcontext ctx;
	CUresult err;

	if (gb_cu.cuDeviceCanAccessPeer(&probe->allowed, sample.dev, sample.lender) ||
	    !probe->allowed)
		return CUDA_SUCCESS;
	probe->nvlink = gb_over_nvlink(sample.dev, sample.lender);
	sample.size *= GB_SPEED_SAMPLE;
	err = gb_cu.cuDevicePrimaryCtxRetain(&ctx, sample.lender);
	if (!err)
		err = gb_tier_selftest(sample);
	return err ? err : gb_tier_speed(sample, &probe->speed);
}

static void check_loan(int ordinal, int lender, const struct gb_card *card, unsigned int listed)
{
	struct probe probe = { .run = borrow,
			       .sample = { .tier = &gb_tier_peer, .lender = lender } };
	bool wanted = (listed >> lender & 1) && ordinal == __builtin_ctz(~listed);
	struct gb_finding finding = gb_check("peer", ordinal);
	struct gb_peer_problem problem;

	gb_figure(&finding, "lender", (size_t)lender);
	if (!try(&finding, &probe))
		return;
	if (probe.err == CUDA_ERROR_OUT_OF_MEMORY) {
		gb_find(&finding, GB_NOTE, NO_VRAM, "there is no room to test a loan from GPU %d",
			lender);
	} else if (probe.err || !probe.allowed) {
		problem = gb_pci_peer_problem(gb_root(), card->bus_id, card->total, probe.allowed);
		gb_find(&finding, wanted || probe.allowed ? GB_WARNING : GB_NOTE,
			"Only --peer needs it. Remove that cause, or let RAM take the lender's place.",
			"GPU %d cannot lend to it: %s", lender, problem.text);
	} else {
		gb_figure(&finding, "bytes_per_second", probe.speed);
		gb_find(&finding, GB_OK, NULL, "GPU %d can lend to it over %s, at %.1f GB/s",
			lender, probe.nvlink ? "NVLink" : "PCIe", gb_s(probe.speed));
	}
}

void gb_check_gpus(const struct gb_options *opts, bool pool)
{
	struct census census = { 0 };
	struct gpu *gpus = census.gpus;

	if (!check_driver(&census))
		return;
	for (int i = 0; i < census.count; i++) {
		gpus[i].usable = check_card(i, &gpus[i]);
		if (!gpus[i].usable)
			continue;
		if (!gpus[i].integrated) {
			check_link(i, &gpus[i]);
			gb_check_windows(i, gpus[i].card.bus_id, gpus[i].card.total);
		}
		check_backends(i, &gpus[i], opts->backend, pool);
	}
	for (int i = 0; i < census.count; i++)
		for (int lender = 0; lender < census.count; lender++)
			if (i != lender && gpus[i].usable && gpus[lender].usable)
				check_loan(i, lender, &gpus[lender].card, opts->peer);
	check_ram_speed(opts);
}
