/*
 * The stream captures that are open. While one is, nothing may wait for a whole context, because
 * that would break it, and so no memory can move. A capture is named by the explicit stream on
 * which it began; a stream that began none is ignored.
 *
 * Captures begin and end inside the gate, so the set is stable while that is closed.
 */
#ifndef GB_CAPTURES_H
#define GB_CAPTURES_H

#include "cuda/driver.h"

/* Before the driver's call. The capture counts as open until gb_capture_began() says otherwise. */
void gb_capture_expect(void);

/*
 * After that call, which returned @err. A @graphics API runs its capture when it likes, and the GPU
 * cannot be drained of it. Its stream must outlive that, so it stays open until the stream is
 * destroyed.
 */
void gb_capture_began(CUstream stream, bool graphics, CUresult err);

void gb_capture_ended(CUstream stream);
void gb_stream_destroyed(CUstream stream);
void gb_captures_lost(CUcontext ctx);

bool gb_any_capture_open(void);

/* Changes whenever the last open capture ends. */
unsigned long gb_capture_epoch(void);

#endif
