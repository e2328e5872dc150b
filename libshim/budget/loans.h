/*
 * VRAM that the GPUs of --peer lend to the first GPU that is not one of them. Guarded by
 * gb_core_lock.
 */
#ifndef GB_LOANS_H
#define GB_LOANS_H

#include "budget/device.h"

/* Asks the driver which loans it would allow. Does its work once, and needs no context. */
void gb_loans_init(void);

/* Tests the loans that are untested, and asks what each lender has left. Needs a context on @dev.
 */
void gb_loans_refresh(struct gb_device *dev);

/* What one lender can still give. */
size_t gb_loan_room(const struct gb_loan *loan);

/* What @dev can count on from all of its lenders: when they are empty, and now. */
size_t gb_loans_total(const struct gb_device *dev);
size_t gb_loans_room(const struct gb_device *dev);

/* An extent is never cut to fit, so the end of each loan may stay empty. */
size_t gb_loans_waste(const struct gb_device *dev);

/* Puts @size bytes of the lender's VRAM at @addr, and charges them. Any refusal is out-of-memory.
 */
CUresult gb_loan_back(struct gb_device *dev, const struct gb_loan *loan, struct gb_backing *backing,
		      CUdeviceptr addr, size_t size);

/* In bytes a second, or 0. The first call times it, and needs a context on @dev. */
size_t gb_ram_speed(struct gb_device *dev);

#endif
