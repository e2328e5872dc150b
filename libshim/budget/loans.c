#include "budget/loans.h"

#include <stdlib.h>

#include "base/log.h"
#include "base/shim.h"
#include "base/shortage.h"
#include "base/size.h"
#include "budget/accounts.h"
#include "budget/backends.h"
#include "budget/budget.h"
#include "host/pci.h"

static void decline(const struct gb_device *dev, const struct gb_device *lender, bool claimed)
{
	char bus_id[32] = "";

	gb_cu.cuDeviceGetPCIBusId(bus_id, sizeof(bus_id), lender->ordinal);
	gb_error("--peer: GPU %d cannot lend to GPU %d: %s", lender->ordinal, dev->ordinal,
		 gb_pci_peer_problem("", bus_id, lender->total, claimed).text);
}

static void open_loan(struct gb_device *dev, CUdevice ordinal)
{
	struct gb_device *lender = gb_device_get(ordinal);
	int allowed = 0;

	if (!lender) {
		gb_error("--peer: there is no GPU %d that could lend its VRAM", ordinal);
		return;
	}
	if (gb_cu.cuDeviceCanAccessPeer(&allowed, dev->ordinal, ordinal) || !allowed ||
	    lender->granule != dev->granule) {
		decline(dev, lender, false);
		return;
	}
	dev->loans[dev->loan_count++] =
		(struct gb_loan){ .lender = lender,
				  .nvlink = gb_over_nvlink(dev->ordinal, ordinal) };
	lender->lends = true;
}

/* False after a shortage, for which a GPU that is there can seem to be missing. */
static bool start_devices(unsigned int ordinals)
{
	unsigned int shortages = gb_shortages;

	for (CUdevice ordinal = 0; ordinal < GB_MAX_DEVICES; ordinal++)
		if (ordinals >> ordinal & 1)
			gb_device_get(ordinal);
	return shortages == gb_shortages;
}

void gb_loans_init(void)
{
	CUdevice borrower = __builtin_ctz(~gb_options.peer);
	static bool done;
	struct gb_device *dev;

	if (done || !gb_options.peer)
		return;
	/* First, because gb_device_get() comes back here. */
	done = true;
	if (!start_devices(gb_options.peer | 1U << borrower)) {
		done = false;
		return;
	}
	dev = gb_device_get(borrower);
	if (!dev) {
		gb_error("--peer names every GPU, which leaves none to borrow their VRAM");
		return;
	}
	for (CUdevice ordinal = 0; ordinal < GB_MAX_DEVICES; ordinal++)
		if (gb_options.peer >> ordinal & 1)
			open_loan(dev, ordinal);
}

/*
 * Only a context can ask for free memory, and the primary one costs nothing more if the program
 * uses that GPU too. One reference is kept for good; a new one revives the context after a reset.
 */
static void refresh_lender(struct gb_loan *loan)
{
	CUcontext ctx;

	if (gb_cu.cuDevicePrimaryCtxRetain(&ctx, loan->lender->ordinal)) {
		loan->lender->budget = 0;
		return;
	}
	if (!gb_cu.cuCtxPushCurrent_v2(ctx)) {
		gb_device_refresh(loan->lender);
		gb_pop_context();
	}
	if (loan->retained)
		gb_cu.cuDevicePrimaryCtxRelease_v2(loan->lender->ordinal);
	loan->retained = true;
}

static struct gb_backing sample_of(const struct gb_device *dev, const struct gb_tier *tier)
{
	return (struct gb_backing){ .tier = tier,
				    .dev = dev->ordinal,
				    .size = GB_SPEED_SAMPLE * dev->granule };
}

/* In bytes a second; 0 if no RAM can be had. */
size_t gb_ram_speed(struct gb_device *dev)
{
	const struct gb_tier *tier = gb_ram_tier(dev, GB_SPEED_SAMPLE * dev->granule);

	if (tier && !dev->ram_speed)
		gb_tier_speed(sample_of(dev, tier), &dev->ram_speed);
	return dev->ram_speed;
}

/* Some drivers claim peer access, and then lose writes. False if the loan is never to be used. */
static bool test_loan(struct gb_device *dev, struct gb_loan *loan)
{
	struct gb_backing sample = sample_of(dev, &gb_tier_peer);
	CUresult err;

	/*
	 * A full card says nothing about the link: the test waits for room on both, and a GPU at
	 * rest.
	 */
	if (gb_loan_room(loan) < sample.size || !gb_vram_has_room(dev, sample.size) ||
	    !gb_retry_is_due(&loan->retry) || gb_selftest_begin(dev, GB_IF_CONVENIENT))
		return true;
	sample.lender = loan->lender->ordinal;
	err = gb_tier_selftest(sample);
	if (!err)
		err = gb_tier_speed(sample, &loan->speed);
	if (!err)
		loan->before_ram = loan->nvlink || loan->speed > gb_ram_speed(dev);
	gb_selftest_end();
	if (err == CUDA_ERROR_OUT_OF_MEMORY)
		return true;
	if (err) {
		if (!loan->retry.failures)
			decline(dev, loan->lender, true);
		gb_retry_failed(&loan->retry);
		return !gb_tier_is_unfit(err);
	}
	loan->works = true;
	gb_info("GPU %d lends to GPU %d over %s at %s a second, and comes %s RAM", sample.lender,
		dev->ordinal, loan->nvlink ? "NVLink" : "PCIe", GB_SIZE(loan->speed),
		loan->before_ram ? "before" : "after");
	return true;
}

static int better_first(const void *left, const void *right)
{
	const struct gb_loan *a = left, *b = right;

	if (a->nvlink != b->nvlink)
		return b->nvlink - a->nvlink;
	if (a->speed != b->speed)
		return a->speed > b->speed ? -1 : 1;
	return a->lender->ordinal - b->lender->ordinal;
}

static void close_loan(const struct gb_loan *loan)
{
	loan->lender->lends = false;
	if (loan->retained)
		gb_cu.cuDevicePrimaryCtxRelease_v2(loan->lender->ordinal);
}

void gb_loans_refresh(struct gb_device *dev)
{
	CUstreamCaptureMode mode;
	size_t kept = 0;

	if (!dev->loan_count)
		return;
	mode = gb_relax_capture_mode();
	gb_for_each_loan(loan, dev) {
		refresh_lender(loan);
		if (loan->works || test_loan(dev, loan))
			dev->loans[kept++] = *loan;
		else
			close_loan(loan);
	}
	dev->loan_count = kept;
	qsort(dev->loans, kept, sizeof(dev->loans[0]), better_first);
	gb_restore_capture_mode(mode);
}

size_t gb_loan_room(const struct gb_loan *loan)
{
	const struct gb_device *lender = loan->lender;

	return round_down(sub_floor(lender->budget, lender->slack + lender->vram), lender->granule);
}

size_t gb_loans_total(const struct gb_device *dev)
{
	size_t bytes = 0;

	for (size_t i = 0; i < dev->loan_count; i++)
		bytes += min_size(dev->loans[i].lender->total, gb_options.vram);
	return bytes;
}

/* Before there is a context to test a loan in, the driver is believed. */
size_t gb_loans_room(const struct gb_device *dev)
{
	size_t bytes = 0;

	for (const struct gb_loan *loan = dev->loans; loan < dev->loans + dev->loan_count; loan++)
		if (loan->works || !loan->retained)
			bytes += gb_loan_room(loan);
	return bytes;
}

size_t gb_loans_waste(const struct gb_device *dev)
{
	return dev->loan_count * sub_floor(dev->extent, dev->granule);
}

CUresult gb_loan_back(struct gb_device *dev, const struct gb_loan *loan, struct gb_backing *backing,
		      CUdeviceptr addr, size_t size)
{
	*backing = (struct gb_backing){ .tier = &gb_tier_peer,
					.dev = dev->ordinal,
					.lender = loan->lender->ordinal,
					.peers = gb_peer_mask(dev),
					.size = size };
	if (!loan->works || size > gb_loan_room(loan) || gb_backing_place(backing, addr)) {
		backing->tier = NULL;
		return CUDA_ERROR_OUT_OF_MEMORY;
	}
	gb_charge(dev, backing);
	return CUDA_SUCCESS;
}
