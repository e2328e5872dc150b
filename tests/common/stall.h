/* A stream that waits for the host, so that a call which waits for the stream is found out. */
#ifndef GB_STALL_H
#define GB_STALL_H

#include <pthread.h>

#include "common/check.h"

/* Holds up @stream until stall_end(). It gives up after some seconds, so a failure is no hang. */
void stall_begin(CUstream stream);

/* Lets it go on, from any thread. */
void stall_end(void);
bool stall_has_ended(void);

/* The same, and waits for @stream. Fails the case if that had given up. */
void stall_finish(CUstream stream);

/* Starts a thread that lets it go on after @ms. The caller joins it. */
pthread_t stall_end_after(unsigned int ms);

#endif
