/*
 * The tensors that a framework has cut out of its allocations, and the order of the work that may
 * have written each. A launch's parameter says only where a tensor starts, and this says where it
 * ends. An allocation of which nothing more is known counts as one tensor.
 *
 * Everything that is submitted to the GPU gets a serial number. A kernel is closed if it reaches no
 * memory but the tensors that its parameters name. All other work is a barrier: it may have written
 * any tensor, through a pointer that nobody can see.
 */
#ifndef GB_TENSORS_H
#define GB_TENSORS_H

#include "base/lock.h"
#include "base/rangemap.h"
#include "cuda/driver.h"
#include "policy/use.h"

/* PyTorch keeps smaller ones together, in allocations that never move. */
#define GB_SMALLEST_TENSOR MiB

struct gb_live_tensor {
	struct gb_range range;
	struct gb_tensor_use use;
	uint64_t named; /* the serial number of the last work that may have written it */
	uint64_t noted; /* and of the last whose use of it has been noted */
	bool whole;	/* it is an allocation, and may have several tensors inside */
};

#define GB_TENSOR_PAGE (2 * MiB)
#define GB_TENSOR_PAGES (1 << 18)

/* A bit for each page that has ever held a tensor. Pages that are far apart share one. */
extern _Atomic uint64_t gb_tensor_pages[GB_TENSOR_PAGES / 64];

/* A launch has dozens of words that are no tensor's, and this rules out most with no lock. */
static inline bool gb_may_name_a_tensor(uint64_t word)
{
	uint64_t page = word / GB_TENSOR_PAGE;

	return gb_tensor_pages[page % GB_TENSOR_PAGES / 64] >> page % 64 & 1;
}

/* Guards the tensors and the serial numbers. */
extern struct gb_lock gb_tensors_lock;

/* These four take that lock. A tensor replaces those that it overlaps. */
void gb_tensor_add(struct gb_range range, uint64_t now, bool whole);
void gb_tensors_remove(struct gb_range range);
/* After work that was not announced, or that has made one stream wait for something else. */
void gb_submitted_unseen(void);
/* All work up to this number has been given to the driver. 0 if that is not known just now. */
uint64_t gb_submitted_so_far(void);

/* The rest need the lock. Some tensor that overlaps @range, or NULL. */
struct gb_live_tensor *gb_tensor_find(struct gb_range range);

/* Announces work on @stream, and returns its number. A change of stream is a barrier too. */
uint64_t gb_submission_begin(CUstream stream, bool closed);

/* The number of the last barrier. */
uint64_t gb_last_barrier(void);

/* Once the driver has that work. Needs no lock. */
void gb_submission_end(void);

#endif
