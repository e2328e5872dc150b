/*
 * Copies and memsets in which the CPU takes part, because the driver cannot make them or would wait
 * for their stream. The CPU does its part at once if the stream catches up within a moment, and
 * otherwise in a host function. What it cannot reach goes through a bounce buffer.
 *
 * These are called inside the gate, in the stream's context, and never for a stream that captures.
 */
#ifndef GB_RELAY_H
#define GB_RELAY_H

#include "cuda/driver.h"

enum gb_relay_kind {
	GB_RELAY_DEVICE, /* the only one that the CPU cannot reach */
	GB_RELAY_PINNED,
	GB_RELAY_PAGEABLE,
	GB_RELAY_DISK,
	GB_RELAY_PATTERN, /* the source of a memset */
};

struct gb_relay_end {
	enum gb_relay_kind kind;
	uint64_t at; /* an address; on disk, an offset in @pager's region */
	size_t pitch;
	struct gb_pager *pager;
};

/* Rows that are all of one kind at each end. */
struct gb_relay {
	struct gb_relay_end dst, src;
	size_t width, rows;
	uint32_t pattern; /* what a memset writes to every word from the start of a row */
	CUstream stream;
	bool fleeting; /* the source is the host's, and lasts only until the call returns */
	bool may_wait; /* for the stream, without a limit, as CUDA would in this call */
	bool behind;   /* the stream has had its moment, and is not given another */
};

/* False if the driver's own copy will do. That may be because the stream has caught up. */
bool gb_relay_is_needed(struct gb_relay *relay);

/*
 * Makes a large copy from pageable to pinned memory on several threads, where the driver would use
 * one. False, with nothing done, for any other copy, or if the stream does not catch up.
 */
bool gb_relay_in_parallel(struct gb_relay *relay);

CUresult gb_relay_run(struct gb_relay *relay);

#endif
