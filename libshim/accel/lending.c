#include "accel/accel.h"
#include "accel/state.h"
#include "balance/graphs.h"
#include "balance/state.h"
#include "budget/gate.h"
#include "cuda/captures.h"

/*
 * Lending and taking back each remap the buffers, and the latter empties that part of the cache. A
 * shorter reply would not repay it, nor would a server that reads prompts between its tokens.
 */
#define CALM_STEPS 32

bool gb_may_lend(const struct gb_lending *lending)
{
	return lending->calm >= CALM_STEPS && !lending->graphs;
}

void gb_buffers_needed(struct gb_accel *accel, const struct gb_turn *turn)
{
	accel->lending.calm = 0;
	if (turn && turn->capture)
		accel->lending.epoch = gb_capture_epoch() + 1;
	if (accel->lending.lent)
		gb_rebalance_soon(accel->dev);
}

static void count_step(struct gb_accel *accel, bool decodes)
{
	struct gb_lending *lending = &accel->lending;

	if (!lending->settled)
		gb_rebalance_soon(accel->dev);
	lending->settled = true;
	if (!decodes || lending->graphs)
		gb_buffers_needed(accel, NULL);
	else if (lending->calm < CALM_STEPS && ++lending->calm == CALM_STEPS &&
		 accel->stages[GB_STAGED_EXPERTS].buffers[0].arena.size)
		gb_rebalance_soon(accel->dev);
}

/* The fast path starts at a launch, so a step that finds it started is not the first. */
void gb_accel_next_step(bool decodes)
{
	if (!gb_accels_started)
		return;
	gb_gate_enter();
	gb_for_each_accel(accel) {
		if (!accel->ctx)
			continue;
		gb_lock(&accel->lock);
		count_step(accel, decodes);
		gb_unlock(&accel->lock);
	}
	gb_gate_leave();
}

static void let_go(void *lending)
{
	((struct gb_lending *)lending)->graphs--;
}

/* Of captures that are open together, any may use the buffers, so each counts. */
void gb_accel_captured(CUgraph graph)
{
	if (!gb_accels_started)
		return;
	gb_for_each_accel(accel) {
		gb_lock(&accel->lock);
		if (accel->lending.epoch == gb_capture_epoch() + 1) {
			accel->lending.graphs++;
			gb_when_graph_goes(graph, let_go, &accel->lending);
		}
		gb_unlock(&accel->lock);
	}
}
