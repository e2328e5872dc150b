/*
 * What the shim knows of each GPU: its budget of VRAM, what it holds where, and who can reach it.
 *
 * The budget is the VRAM that the process may hold. It is what other programs have left, less the
 * headroom, so it changes as they come and go. A plan fills all of it but the slack.
 */
#ifndef GB_DEVICE_H
#define GB_DEVICE_H

#include <stdatomic.h>
#include <sys/queue.h>

#include "base/lock.h"
#include "base/retry.h"
#include "budget/headroom.h"
#include "policy/layout.h"
#include "policy/ranking.h"
#include "policy/use.h"
#include "tiers/tier.h"

/*
 * Guards every device, region and account. The functions of budget/, status/, memory/ and balance/
 * need it unless they say otherwise.
 */
extern struct gb_lock gb_core_lock;

/* In a child that was forked after CUDA had started, and so cannot use it. */
extern bool gb_devices_inherited;

/*
 * In a program that uses the API without the shim. Its launches, captures and resets go unseen, so
 * nothing may move, and the GPU may be waited for only when the program frees.
 */
extern atomic_bool gb_unhooked;

/* The user has set no limit, and the program sizes itself by the driver's own figures. */
extern bool gb_headroom_is_lean;

/* Remembered, because the only way to ask for a primary context is to create it. */
extern _Atomic CUcontext gb_primaries[GB_MAX_DEVICES];

/* Where RAM can come from, in order of preference. */
enum gb_source {
	GB_FROM_IMPORT,
	GB_FROM_POOL,
	GB_FROM_ANON,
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

/* A context that may be using the memory of some regions or garbage, or NULL for any. */
struct gb_user {
	CUcontext ctx;
	size_t uses;
};

struct gb_device {
	CUdevice ordinal;
	size_t total;	/* the real card's */
	size_t granule; /* the unit in which it maps memory; 0 until the device is in use */
	bool integrated;
	size_t extent;	 /* the most that one piece of a region holds */
	size_t headroom; /* left to other programs */
	size_t budget;	 /* as of the last gb_device_refresh() */
	size_t slack;	 /* kept empty for the hottest allocations, which come last */

	/* See accounts.c. */
	size_t vram, ram; /* all that is held, by the program and by the shim */
	size_t fixed_ram; /* the part of @ram that the program has put there on purpose */
	size_t spare_ram; /* the part of @ram that is kept for moves; see spares.h */
	size_t disk;
	size_t borrowed; /* from other GPUs, each of which counts its part as its own @native */
	size_t native;	 /* the part of @vram that the program holds and that cannot move */
	size_t idle;	 /* the part of @native that the driver's pools keep for reuse */
	struct gb_mempool *mempools;
	/* See alloc/alloc.c. The counts are of requests since the last stream-ordered free. */
	bool churning;
	size_t unfreed, unfreed_bytes;
	uint64_t next_loading; /* by gb_now() */

	/* See backends.c. */
	struct gb_source_state sources[GB_SOURCES];
	bool takes_shortcut;		/* --backend auto may use anon */
	int pool_error;			/* why the pool was passed over, as an errno */
	bool driver_refused;		/* RAM that memfd could then give */
	atomic_bool expects_registered; /* never cleared; read inside the gate too */

	/* See loans.c. */
	struct gb_loan loans[GB_MAX_DEVICES]; /* best first */
	size_t loan_count;
	size_t ram_speed;
	bool lends;

	/* See memory/region.h. The second list has those of the first that an engine describes. */
	LIST_HEAD(, gb_region) regions, described;
	struct gb_ranking ranking;
	atomic_bool ranking_is_stale; /* it has extents that a capture has since fixed in RAM */
	struct gb_garbage *garbage;
	bool pages;		   /* an exchange has moved its memory */
	size_t asked;		   /* the next rebalance is only to page in so many bytes; or 0 */
	struct gb_use_clock clock; /* see balance/paging.h */

	/* See balance/graphs.h. These are used inside the gate too. */
	atomic_uint holding_graphs; /* whose copy nodes stage registered extents */
	atomic_ulong holding_epoch; /* of the last capture that was given such a node, plus one */
	atomic_bool graphs_in_the_way;

	/* While it has a user, a drain waits for every context. */
	struct gb_user *users;
	size_t user_count;
	CUcontext peers[GB_MAX_DEVICES]; /* they are on other GPUs, and can reach its memory */
	unsigned int pool_peers;	 /* a bit for each GPU that can reach one of its pools */
};

extern struct gb_device gb_devices[GB_MAX_DEVICES];

#define gb_for_each_loan(loan, dev)                                                          \
	for (struct gb_loan *loan = (dev)->loans; (loan) < (dev)->loans + (dev)->loan_count; \
	     (loan)++)

/* The first device at or after @ordinal that is in use. */
struct gb_device *gb_device_from(CUdevice ordinal);

#define gb_for_each_device(dev)                                \
	for (struct gb_device *dev = gb_device_from(0); (dev); \
	     (dev) = gb_device_from((dev)->ordinal + 1))

/* Sets the budget from @avail, the VRAM that is really free. */
void gb_device_set_free(struct gb_device *dev, size_t avail);

/* Whether the budget allows @size more. */
bool gb_vram_has_room(const struct gb_device *dev, size_t size);

/* Has drains wait for @ctx until each of its uses has been dropped. False if memory ran out. */
bool gb_device_add_use(struct gb_device *dev, CUcontext ctx);
void gb_device_drop_use(struct gb_device *dev, CUcontext ctx);

/* As in struct gb_backing. */
unsigned int gb_peer_mask(const struct gb_device *dev);

/* NULL unless the program has retained it, and it has not been destroyed since. */
CUcontext gb_active_primary(CUdevice ordinal);

/*
 * The driver's error if the thread's context has been lost, as after a fault or a bad resume. The
 * calls that make regions need no context, and would not say so.
 */
CUresult gb_context_error(void);

#endif
