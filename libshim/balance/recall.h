/* Brings weights back from disk for good, for a kernel that will read them in place. */
#ifndef GB_RECALL_H
#define GB_RECALL_H

#include "base/rangemap.h"
#include "cuda/driver.h"

/*
 * What a kernel may read if it is given @word, which is a parameter @alone or part of one; empty
 * unless some of that is on disk. Called inside the gate.
 */
struct gb_range gb_disk_named(CUdeviceptr word, bool alone);

/* For a kernel that may read anything: a region with weights on disk, or none. Inside the gate. */
struct gb_range gb_disk_first(void);

/* With no lock held. On failure it says why, and that @kernel cannot run. */
CUresult gb_recall(struct gb_range range, const char *kernel);

#endif
