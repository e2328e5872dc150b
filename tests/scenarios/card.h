/* The small machine that the scenarios expect. SMALL_CARD in harness.py sets it up. */
#ifndef GB_CARD_H
#define GB_CARD_H

#include "common/gpu.h"

#define CARD_VRAM (64 * MiB)
#define CARD_RAM (128 * MiB)
/* The shim keeps this much of such a card for late arrivals. */
#define CARD_SLACK (8 * MiB)

/* More than the VRAM, and so large that the shim ranks it as cold. */
#define BIG (96 * MiB)
/* The most that the shim takes for scratch memory, which has first claim on VRAM. */
#define HOT (8 * MiB)

/* On a real driver, which does not say, these pass. */
static inline void check_nothing_is_left(void)
{
	if (on_simulator())
		CHECK_EQ(sim_live_objects(), 0);
}

static inline void check_budgets_were_kept(void)
{
	if (!on_simulator())
		return;
	CHECK_LE(sim_peak_bytes_held(0), CARD_VRAM);
	CHECK_LE(sim_peak_bytes_held(SIM_HOST), CARD_RAM);
}

#endif
