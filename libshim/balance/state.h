/*
 * When each device is rebalanced, that is, brought into line with a fresh plan.
 *
 *   steady -> due      The program's holdings or their ranks have changed, or memory has come free.
 *   any    -> urgent   The watcher finds that memory has to be given back, or finds garbage.
 *   urgent -> due      That has passed, or the watcher has rebalanced for a program that is idle.
 *   any    -> steady   A launch has rebalanced.
 *
 * A rebalance that is due waits for a launch, because by then the program has made its hottest
 * allocations, and is in no call that the gate does not cover, such as one that instantiates a
 * graph. Only an urgent one is also made without a launch. If no pause can be had, the state stays.
 */
#ifndef GB_BALANCE_STATE_H
#define GB_BALANCE_STATE_H

#include "budget/device.h"
#include "policy/backoff.h"

enum gb_state {
	GB_STEADY,
	GB_DUE,
	GB_URGENT,
};

/* gb_core_lock guards all but the atomics. */
struct gb_balance {
	_Atomic enum gb_state state;
	atomic_uint countdown; /* launches that are still to pass before one that is due */

	/* As of the last rebalance. */
	size_t vram;
	bool grew;
	uint64_t sized; /* the newest region when staging last had the chance to grow */
	/* Launches for which freed VRAM stays empty are 4 to this power. */
	unsigned int regrets;

	/* See watch.c. */
	struct gb_backoff backoff;
	bool squeezed;	/* at the last look, by something other than the program's allocations */
	bool releasing; /* for greenboost release, which waits for the answer */
	size_t ceiling; /* on VRAM, after that */
	unsigned int capped; /* looks for which the ceiling still holds */
	uint64_t ram_calm;   /* looks in a row at which the cache of the disk could have grown */
};

extern struct gb_balance gb_balances[GB_MAX_DEVICES];

/* No device from this ordinal on has ever been other than steady. */
extern atomic_int gb_balances_used;

/* Makes a rebalance due at the next launch. Takes no lock, and may be called inside the gate. */
void gb_rebalance_soon(const struct gb_device *dev);

/* After memory has been freed: makes one due, but later if the program tends to want it back. */
void gb_rebalance_in_time(const struct gb_device *dev);

/* An allocation has pushed other memory out of VRAM. */
void gb_program_took_vram(const struct gb_device *dev);

/* At each of the watcher's looks. */
void gb_set_urgent(const struct gb_device *dev, bool urgent);

/* Counts a launch, and says whether it should rebalance. Takes no lock. */
bool gb_launch_should_rebalance(CUdevice ordinal);

/* As a rebalance begins. Whatever makes another due during it is not lost. */
void gb_rebalance_begins(const struct gb_device *dev, bool at_launch);

/* The driver has refused a pause, and may do so for good. */
void gb_rebalance_failed(const struct gb_device *dev);

#endif
