/* The kernels of the expert cache and of verification. Each takes a single struct. */
#ifndef GB_ACCEL_KERNELS_H
#define GB_ACCEL_KERNELS_H

#include "base/counters.h"

/* A power of two, for the search for the lowest stamp. */
#define GB_THREADS 256

/* ggml's tiled kernels read this far past the end of a matrix, or of an expert. */
#define GB_TAIL 512

#define GB_MAX_MEMBERS 8
#define GB_MAX_IDS 256
/* Room for the ids of 8 tokens, which lie as far apart as there are experts. */
#define GB_IDS_SPAN (8 * 1024)
#define GB_SCALES 2 /* of the matrix, and of its gate */
#define GB_MAX_JOBS 1024
#define GB_SLOT_BITS 24

/* In the clock's units: after this long, a use of an expert counts half. */
#define GB_HALF_LIFE 4096

struct gb_job {
	u32 expert, slot;
};

struct gb_table_head {
	u64 clock;
	u32 slots; /* how many may be used */
	u32 jobs;
	u32 unfetched;	      /* the jobs' slots are entered in the table, but not filled yet */
	u32 ids[GB_IDS_SPAN]; /* slots, in place of the program's ids */
	struct gb_job job[GB_MAX_JOBS];
};

/*
 * One pool of the expert cache. An entry is one expert of one group. Slots and entries are
 * stored plus one, so that zeroed memory is an empty table.
 */
struct gb_table {
	struct gb_table_head *head;
	u64 *history;		/* by entry: its uses, as a stamp. It outlasts an eviction. */
	u64 *stamp;		/* by slot: the lowest is evicted first */
	u32 *entry_in;		/* by slot */
	u32 *slot_of;		/* by entry */
	u32 *scales[GB_SCALES]; /* by slot; copied afresh for each launch that has them */
};

/* Counted in VRAM, then copied to a page of the host, which the GPU is slow to read. */
struct gb_counting {
	struct gb_gpu_counters *master, *mirror;
};

struct gb_copy {
	u8 *dst;
	const u8 *src;
	u64 size;
};

struct gb_route {
	struct gb_table table;
	struct gb_counting counting;
	const u32 *choice;	      /* ids for gb_route, bounds for gb_admit */
	const u32 *scales[GB_SCALES]; /* by expert, or NULL */
	u64 slot_bytes;
	u32 count; /* of ids, of all tokens */
	u32 per_token, ids_stride;
	u32 tick;	    /* how far the clock moves if this launch has lookups */
	u32 lookups;	    /* to be counted */
	u32 first, experts; /* the group's entries */
};

struct gb_fetch {
	struct gb_table_head *head;
	u32 count;
	struct gb_copy members[GB_MAX_MEMBERS]; /* slot 0, expert 0, and the size of each */
};

struct gb_gather {
	struct gb_copy whole; /* the tensor with its tail */
	const u32 *bounds;
	const u32 *slot_of; /* by expert; NULL if there is no cache */
	const u8 *slots;
	u64 stride;
	u32 experts;
};

/* For gb_drop, @count entries from @first. For gb_resize, @count is the new number of slots. */
struct gb_edit {
	struct gb_table table;
	u32 first, count;
};

struct gb_compare {
	const u32 *a, *b;
	u64 count;
	u32 *differs;
	struct gb_counting counting;
};

/* With any number of blocks. */
GB_KERNEL gb_fetch(struct gb_fetch p);
GB_KERNEL gb_gather(struct gb_gather p);
GB_KERNEL gb_compare(struct gb_compare p);

/* With one block. */
GB_KERNEL gb_route(struct gb_route p);
GB_KERNEL gb_admit(struct gb_route p);
GB_KERNEL gb_drop(struct gb_edit p);
GB_KERNEL gb_resize(struct gb_edit p);
GB_KERNEL gb_tally(struct gb_compare p);

#endif
