/* What comes before and after a copy, for the sake of a model that is loading. */
#ifndef GB_UPLOAD_H
#define GB_UPLOAD_H

#include "memory/transfer.h"

/*
 * The first three are for when gb_any_late(), and are called with no lock held. This one waits for
 * the late extents in @range, and the next for those that @t reads or writes.
 */
CUresult gb_await_range(struct gb_range range);
CUresult gb_await_transfer(const struct gb_transfer *t);

typedef CUresult (*gb_copy_fn)(const struct gb_transfer *part, CUstream stream, bool blocking);

/*
 * If @t is an upload from a mapped file into late extents, or clears some, leaves those to the
 * crew. It has @copy make each other part, and returns true with the result in @err. Otherwise it
 * does nothing.
 */
bool gb_upload_put_off(const struct gb_transfer *t, CUstream stream, bool blocking, gb_copy_fn copy,
		       CUresult *err);

/*
 * @t is the first upload of a file, of which RAM has @room for a part. The engine has read it all
 * ahead, so Linux has its end, and would evict the next pages for those that are being uploaded.
 * This evicts the end instead.
 */
void gb_evict_end_of_source(const struct gb_transfer *t, size_t room);

/* After @t has been given to the driver. Called inside the gate. */
void gb_uploaded(const struct gb_transfer *t);

#endif
