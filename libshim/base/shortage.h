/*
 * A process can be out of descriptors or of memory for a moment. What it learns from files
 * meanwhile is incomplete, and must not be kept. Code that keeps a result compares gb_shortages
 * before and after getting it.
 */
#ifndef GB_SHORTAGE_H
#define GB_SHORTAGE_H

#include "base/util.h"

/* How many this thread has met. */
extern _Thread_local unsigned int gb_shortages;

/* Counts @err, the errno of a call that has failed, if it means a shortage. */
void gb_note_failure(int err);

/* EMFILE or ENFILE if no file can be opened just now, and otherwise 0. */
int gb_descriptor_shortage(void);

#endif
