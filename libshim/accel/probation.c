#include "accel/probation.h"

#include <stdlib.h>
#include <time.h>

#include "base/log.h"
#include "base/stats.h"

struct gb_record {
	uint64_t pattern;
	enum gb_outcome outcome;
	uint64_t step; /* of the last trial; one that is undecided is repeated in a later step */
};

static uint64_t mix(uint64_t hash, uint64_t value)
{
	hash = (hash ^ value) * 0x9e3779b97f4a7c15ULL;
	return hash ^ hash >> 29;
}

/* What a kernel reads past a row or an expert depends on their sizes, so those count too. */
static uint64_t pattern_of(const struct gb_binding *binding, enum gb_rung rung)
{
	const struct gb_signature *signature = binding->call.signature;
	uint64_t hash = mix(mix(1, rung), (uintptr_t)signature->func);

	/* A handle can come to mean another kernel. */
	for (const char *letter = signature->name; *letter; letter++)
		hash = mix(hash, (unsigned char)*letter);
	gb_for_each_operand(operand, binding) {
		hash = mix(mix(mix(hash, operand->word.param), operand->word.end), operand->path);
		if (operand->use && operand->path != GB_STAYS)
			hash = mix(mix(hash, operand->use->row), operand->use->stride);
		if (operand->cells)
			hash = mix(hash, operand->cells->sequences > 1);
	}
	return mix(hash, binding->ids && binding->ids->tokens > 1);
}

static struct gb_record *record_of(struct gb_probation *probation, uint64_t pattern)
{
	struct gb_record *grown;

	for (size_t i = 0; i < probation->count; i++)
		if (probation->records[i].pattern == pattern)
			return &probation->records[i];
	grown = reallocarray(probation->records, probation->count + 1, sizeof(*grown));
	if (!grown)
		return NULL;
	probation->records = grown;
	grown[probation->count] = (struct gb_record){ pattern, GB_UNDECIDED, 0 };
	return &grown[probation->count++];
}

static void announce(const struct gb_binding *binding, enum gb_rung rung, enum gb_outcome outcome,
		     long milliseconds)
{
	static const char *const rungs[] = { [GB_RUNG_STAGE] = "staging",
					     [GB_RUNG_GATHER] = "gathering",
					     [GB_RUNG_SLOTS] = "slots" };
	static const char *const outcomes[] = { [GB_UNDECIDED] = "could not be tried",
						[GB_PASSED] = "passed probation",
						[GB_FAILED] = "failed probation" };

	gb_stats.probation_passed += outcome == GB_PASSED;
	gb_stats.probation_failed += outcome == GB_FAILED;
	gb_log(outcome == GB_FAILED ? GB_LOG_INFO : GB_LOG_DEBUG, "%s for %s in %ld ms: %.200s",
	       outcomes[outcome], rungs[rung], milliseconds, binding->call.signature->name);
}

enum gb_outcome gb_probation_of(struct gb_probation *probation, const struct gb_workshop *shop,
				const struct gb_binding *binding, enum gb_rung rung)
{
	struct gb_record *record = record_of(probation, pattern_of(binding, rung));
	struct timespec start, end;

	if (record && record->outcome != GB_UNDECIDED)
		return record->outcome;
	/* Weights on disk have no place to run in, so this is what the other rungs are held to. */
	if (rung == GB_RUNG_STAGE && gb_names_paged(binding))
		return GB_PASSED;
	if (!record || record->step == binding->step->serial || binding->step->rehearsal)
		return GB_UNDECIDED;

	record->step = binding->step->serial;
	clock_gettime(CLOCK_MONOTONIC, &start);
	record->outcome = gb_trial_run(&probation->trial, shop, binding);
	clock_gettime(CLOCK_MONOTONIC, &end);
	announce(binding, rung, record->outcome,
		 (end.tv_sec - start.tv_sec) * 1000 + (end.tv_nsec - start.tv_nsec) / 1000000);
	return record->outcome;
}

void gb_probation_stop(struct gb_probation *probation, bool alive)
{
	struct gb_garbage *ram = gb_trial_give_up_ram(&probation->trial);

	if (ram)
		ram->release(ram, alive);
	free(probation->records);
	*probation = (struct gb_probation){ 0 };
}
