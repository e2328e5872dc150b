#include "engines/ggml/steps.h"

#include "accel/accel.h"
#include "budget/accounts.h"
#include "engines/ggml/graph.h"
#include "engines/ggml/one_graph.h"
#include "engines/ggml/uses.h"

/*
 * One token after another uses much the same memory, so its graph can be read while the GPU is
 * computing it. Any other step is read first, and has what it needs brought into VRAM.
 */
int gb_ggml_run_step(const struct gb_ggml *ggml, gb_compute_fn compute, void *owner, void *graph,
		     intptr_t more)
{
	static _Thread_local const void *decoding; /* the owner whose last step was a token */
	bool is_token, follows_token;
	struct gb_step step;
	int status;

	/* While all is in VRAM, neither ranks nor uses matter. */
	if (!gb_has_spilled())
		return compute(owner, graph, more);
	gb_ggml_ask_for_one_graph();
	is_token = gb_ggml_is_decoding(ggml, graph);
	gb_accel_next_step(is_token);
	follows_token = is_token && owner && decoding == owner;
	decoding = is_token ? owner : NULL;
	if (!follows_token)
		gb_ggml_follow(ggml, graph);

	step = gb_ggml_step(ggml, graph);
	gb_step_begin(&step);
	status = compute(owner, graph, more);
	gb_step_end(&step);
	gb_accel_rest();
	if (follows_token)
		gb_ggml_follow(ggml, graph);
	return status;
}
