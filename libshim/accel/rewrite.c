/* Chooses a path for each launch, and takes it. */
#include "accel/accel.h"
#include "accel/attention.h"
#include "accel/cache.h"
#include "accel/guess.h"
#include "accel/state.h"
#include "base/log.h"
#include "base/shim.h"
#include "base/stats.h"
#include "core/rebalance.h"
#include "engines/ggml_matmul.h"

static void want_cache(struct gb_accel *accel)
{
	if (accel->experts_foreign && !accel->cache_wanted)
		gb_settle_soon();
	accel->cache_wanted = true;
}

enum path {
	IN_PLACE,
	STAGED,
	CACHED,
	GATHERED,
	ATTENDED
};

/* NULL for a launch that stages no weights. */
static struct gb_stage *stage_for(struct gb_accel *accel, enum path path,
				  struct gb_weight *const weights[])
{
	const struct gb_weight *one = weights[weights[GB_OP_X] ? GB_OP_X : GB_OP_GATE];

	if (path == CACHED || !one)
		return NULL;
	return &accel->stages[gb_is_dense(one->tensor) ? GB_STAGED_MATRICES : GB_STAGED_EXPERTS];
}

/*
 * Leaves only what is to be staged whole: a dense launch's matrices, and otherwise what cannot be
 * read in place. That takes in a warm-up, which asks for more experts than the cache can name.
 */
static bool can_stage(struct gb_accel *accel, const struct gb_matmul *op,
		      struct gb_weight *weights[])
{
	const struct gb_stage *stage = stage_for(accel, STAGED, weights);
	unsigned int count = 0;

	for (int i = GB_OP_X; stage && i <= GB_OP_GATE; i++) {
		bool paged = weights[i] && weights[i]->paged;
		bool matrix = op->kind == GB_MATMUL_DENSE && stage->kind == GB_STAGED_MATRICES;

		if ((paged || matrix) && gb_stage_takes(stage, weights[i]))
			count++;
		else if (paged)
			return false;
		else
			weights[i] = NULL;
	}
	return count && count <= stage->count && gb_matmul_can_launch(op);
}

static enum path path_for(struct gb_accel *accel, const struct gb_matmul *op,
			  struct gb_weight *weights[])
{
	if (op->kind == GB_MATMUL_ATTENTION)
		return gb_attention_fits(&accel->stages[GB_STAGED_EXPERTS], op) ? ATTENDED :
										  IN_PLACE;
	if (op->kind == GB_MATMUL_IDS && gb_cache_matches(op, weights)) {
		want_cache(accel);
		if (gb_cache_promise(weights[GB_OP_X]->group->pool, op->count * op->tokens))
			return CACHED;
	}
	if (op->kind == GB_MATMUL_BOUNDS &&
	    gb_gather_takes(&accel->stages[GB_STAGED_EXPERTS], op, weights[GB_OP_X]))
		return GATHERED;
	return can_stage(accel, op, weights) ? STAGED : IN_PLACE;
}

static CUresult bring_in(struct gb_accel *accel, enum path path, const struct gb_turn *turn,
			 struct gb_matmul *op, struct gb_weight *const weights[])
{
	struct gb_stage *stage = stage_for(accel, path, weights);

	if (path == STAGED)
		return gb_stage_in(stage, &accel->helpers, turn, op, weights, NULL);
	if (path == ATTENDED)
		return gb_attention_in(&accel->stages[GB_STAGED_EXPERTS], turn, op);
	if (path == CACHED)
		return gb_cache_in(&accel->helpers, turn, op, weights);
	return gb_gather_in(&accel->helpers, stage, turn, op, weights);
}

static void count_path(enum path path)
{
	gb_log_limited(1, GB_LOG_INFO, "the fast path is in use");
	if (path == STAGED || path == ATTENDED)
		gb_stats.staged++;
	else if (path == CACHED)
		gb_stats.cached++;
	else
		gb_stats.gathered++;
}

/* False if the launch was not made on copies; nothing of the program's has been written then. */
static bool run_on_copies(struct gb_accel *accel, enum path path, const struct gb_matmul *op,
			  struct gb_weight *const weights[], bool verify)
{
	struct gb_stage *stage = stage_for(accel, path, weights);
	struct gb_matmul rewritten = *op;
	struct gb_turn turn;
	CUresult err, staged;

	if (gb_lane_enter(&accel->lane, op->launch->config.hStream, &turn))
		return false;
	err = staged = bring_in(accel, path, &turn, &rewritten, weights);
	if (!err && verify)
		err = gb_verify(&accel->verify, &accel->helpers, op, &rewritten);
	else if (!err)
		err = gb_matmul_launch(&rewritten);

	gb_accel_break_on(accel, gb_lane_leave(&accel->lane, &turn));
	if (stage && !staged && !turn.capture && !accel->broken)
		gb_stage_ahead(stage, &accel->helpers, &accel->lane, turn.stream, weights);
	else if (stage)
		stage->behind = true;
	if (!err)
		count_path(path);
	return !err;
}

/* Then its input has a float for each of the router's columns. */
static bool is_routing(const struct gb_matmul *op, const struct gb_weight *x)
{
	return op->kind == GB_MATMUL_DENSE && op->ptr[GB_OP_INPUT] && x && x->routes &&
	       op->ptr[GB_OP_X] == x->addr;
}

static enum gb_verdict known_launch(struct gb_accel *accel, const struct gb_matmul *op)
{
	bool verify = gb_options.accel == GB_ACCEL_VERIFY, spilled = false;
	struct gb_weight *weights[GB_INDEXED_OPERANDS];
	enum path path;

	if (gb_may_be_copied(gb_weight_at(accel->models, op->ptr[GB_OP_DST])))
		return GB_RUN_AND_REPORT;
	for (int i = 0; i < GB_INDEXED_OPERANDS; i++) {
		weights[i] = gb_weight_at(accel->models, op->ptr[i]);
		spilled |= weights[i] && weights[i]->spilled;
		/* There is no in-place result to compare with. */
		verify &= !weights[i] || !weights[i]->paged;
	}
	if (!accel->broken && is_routing(op, weights[GB_OP_X]))
		gb_guess_routing(&accel->helpers, op, weights[GB_OP_X]->routes);
	if (op->kind == GB_MATMUL_ATTENTION)
		spilled = gb_attention_is_far(op);
	if (!spilled)
		return GB_RUN_IN_PLACE;

	path = accel->broken ? IN_PLACE : path_for(accel, op, weights);
	if (path != IN_PLACE && (!verify || gb_verify_takes(&accel->verify, op)) &&
	    run_on_copies(accel, path, op, weights, verify))
		return verify ? GB_RUN_IN_PLACE : GB_LAUNCHED;
	gb_stats.in_place++;
	return GB_RUN_IN_PLACE;
}

struct sighting {
	struct gb_model *models;
	bool copied, spilled, experts;
};

static void look_at(CUdeviceptr word, bool alone, void *data)
{
	struct sighting *seen = data;
	const struct gb_weight *weight = gb_weight_named(seen->models, word, alone);

	seen->copied |= gb_may_be_copied(weight);
	if (weight && weight->spilled) {
		seen->spilled = true;
		seen->experts |= weight->tensor->role == GB_ROLE_EXPERTS;
	}
}

static enum gb_verdict unknown_launch(struct gb_accel *accel, const struct gb_launch *launch,
				      const struct gb_signature *signature)
{
	struct sighting seen = { .models = accel->models };

	gb_launch_words(launch, signature, look_at, &seen);
	if (seen.spilled) {
		gb_stats.in_place++;
		gb_log_limited(20, GB_LOG_DEBUG, "reads spilled weights in place: %.200s",
			       signature->name);
	}
	if (seen.spilled && gb_ggml_is_matmul(signature->name)) {
		gb_notice_once("a matrix kernel of this engine is not recognised, so it reads "
			       "spilled weights in place, which is slow: %.60s",
			       signature->name);
		/* VRAM that was meant for the cache is better spent on resident experts. */
		if (seen.experts && !accel->experts_foreign) {
			accel->experts_foreign = true;
			gb_settle_soon();
		}
	}
	return seen.copied ? GB_RUN_AND_REPORT : GB_RUN_IN_PLACE;
}

enum gb_verdict gb_accel_launch(const struct gb_launch *launch)
{
	struct gb_accel *accel = gb_accel_lock_current();
	enum gb_verdict verdict = GB_RUN_IN_PLACE;
	const struct gb_signature *signature;
	struct gb_matmul op;

	if (!accel)
		return verdict;
	signature = gb_signature_of(&accel->signatures, launch->func);
	if (signature && gb_matmul_parse(&op, launch, signature))
		verdict = known_launch(accel, &op);
	else if (signature)
		verdict = unknown_launch(accel, launch, signature);
	else
		verdict = GB_RUN_AND_REPORT;
	pthread_mutex_unlock(&accel->lock);
	return verdict;
}
