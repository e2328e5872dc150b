/* What the program is told about memory. */
#ifndef GB_CAPACITY_H
#define GB_CAPACITY_H

#include "budget/device.h"

/*
 * These replace the driver's answers, and take gb_core_lock themselves. Either pointer may be
 * NULL. The first is for the device of the current context.
 */
void gb_report_memory(size_t *avail, size_t *total);
void gb_report_total(CUdevice ordinal, size_t *total);

/* The same for NVML's figures, whether or not CUDA has been started. False if they stand. */
bool gb_report_card(struct gb_card *card);

/* The program handles a failed allocation as a matter of course. Under gb_core_lock. */
extern bool gb_refusals_expected;

/* Counts an allocation that failed for lack of memory, and unless that is expected says what to
 * change. */
void gb_refuse(struct gb_device *dev, size_t size, const struct gb_hint *hint);

#endif
