/* Each GPU's budget, and the accounts of what it holds in VRAM and in RAM. */
#ifndef GB_DEVICE_H
#define GB_DEVICE_H

#include <pthread.h>
#include <stdatomic.h>

#include "base/retry.h"
#include "budget/headroom.h"
#include "policy/layout.h"
#include "tiers/tier.h"

/*
 * Guards every device, region and account, and all the functions of core/ that do not say
 * otherwise. Taken before the gate is closed, and never by a thread that is inside the gate.
 */
extern pthread_mutex_t gb_core_lock;

/* In a child that was forked after CUDA had started, and so cannot use it. */
extern bool gb_devices_inherited;

/* Where RAM can come from, in order of preference. */
enum gb_source {
	GB_FROM_IMPORT,
	GB_FROM_POOL,
	GB_FROM_DRIVER,
	GB_FROM_MEMFD,
	GB_SOURCES
};

struct gb_source_state {
	bool chosen;	    /* by --backend */
	bool works, failed; /* by its self-test; neither until that has run */
	bool unfit;	    /* it has failed in a way that does not pass */
	struct gb_retry retry;
};

/* Another GPU's VRAM. See loans.c. */
struct gb_loan {
	struct gb_device *lender;
	size_t speed; /* in bytes a second */
	bool nvlink, before_ram;
	bool works;    /* by its self-test */
	bool retained; /* the lender's primary context */
	struct gb_retry retry;
};

struct gb_device {
	CUdevice ordinal;
	size_t total; /* the real card's */
	size_t granule;
	bool integrated;
	size_t extent;	 /* the most that one piece of a region holds */
	size_t headroom; /* left to other programs */
	size_t budget;	 /* the most VRAM to hold, as of the last gb_device_refresh() */
	size_t slack;	 /* the part of the budget that is kept for late arrivals */

	size_t vram, ram; /* all that is held, by the program and by the shim */
	size_t fixed_ram; /* the part of @ram that the program has put there on purpose */
	size_t disk;
	size_t borrowed; /* from other GPUs, each of which counts its part as its own @native */
	size_t native;	 /* the part of @vram that the program holds and that cannot move */
	size_t idle;	 /* the part of @native that the driver's pools keep for reuse */

	/* See ram.c. */
	struct gb_source_state sources[GB_SOURCES];
	int pool_error;			/* why the pool was passed over, as an errno */
	bool driver_refused;		/* RAM that memfd could then give */
	atomic_bool expects_registered; /* never cleared; read inside the gate too */

	/* See loans.c. */
	struct gb_loan loans[GB_MAX_DEVICES]; /* best first */
	size_t loan_count;
	size_t ram_speed;
	bool lends;

	struct gb_region *regions;
	struct gb_mempool *mempools;
	bool churning;			 /* see alloc.c */
	CUcontext peers[GB_MAX_DEVICES]; /* those on other GPUs that can reach its memory */
	unsigned int pool_peers;	 /* a bit for each GPU that can reach one of its pools */

	/* See rebalance.c. */
	size_t settled_vram;
	unsigned int patience;
	bool grew;
};

#define gb_for_each_loan(loan, dev)                                                          \
	for (struct gb_loan *loan = (dev)->loans; (loan) < (dev)->loans + (dev)->loan_count; \
	     (loan)++)

/* NULL for a device that the shim leaves to the driver. Needs no context. */
struct gb_device *gb_device_get(CUdevice ordinal);

/* What a discrete GPU's device will be, for a program that has not started CUDA. */
void gb_device_foresee(struct gb_device *dev, const struct gb_card *card);

/* The device of the thread's context; NULL also if there is no context. */
struct gb_device *gb_device_current(void);

/* The first device at or after @ordinal that has been used. */
struct gb_device *gb_device_from(CUdevice ordinal);

#define gb_for_each_device(dev)                                \
	for (struct gb_device *dev = gb_device_from(0); (dev); \
	     (dev) = gb_device_from((dev)->ordinal + 1))

/* Asks the driver what other programs have left. Needs a context on @dev. */
void gb_device_refresh(struct gb_device *dev);

/*
 * The driver's error if the thread's context has been lost, as after a fault or a bad resume. The
 * calls that make regions need no context, and would not say so.
 */
CUresult gb_context_error(void);

/* Sets the budget from @avail, the VRAM that is really free. */
void gb_device_set_free(struct gb_device *dev, size_t avail);

/* Whether the budget allows @size more. */
bool gb_vram_has_room(const struct gb_device *dev, size_t size);

/*
 * Whether a request has to be able to move, although it may fit. Mixed ones leave the last quarter
 * of the budget movable, so that activations can take it from the weights that came first.
 */
bool gb_must_be_movable(const struct gb_device *dev, size_t size, const struct gb_hint *hint);

void gb_charge(struct gb_device *dev, const struct gb_backing *backing);
void gb_uncharge(struct gb_device *dev, const struct gb_backing *backing);

/* The same for VRAM that the program holds and that cannot move. */
void gb_charge_native(struct gb_device *dev, size_t size);
void gb_uncharge_native(struct gb_device *dev, size_t size);

/* Puts @size bytes of @tier at @addr and charges them. ram.h checks the budget for RAM. */
CUresult gb_back(struct gb_device *dev, struct gb_backing *backing, const struct gb_tier *tier,
		 CUdeviceptr addr, size_t size);
void gb_unback(struct gb_device *dev, struct gb_backing *backing, CUdeviceptr addr);

#endif
