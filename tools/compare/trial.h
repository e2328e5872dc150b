/* One run of llama-server: loads the model, asks for some text, and takes the server's own timings.
 */
#ifndef GB_COMPARE_TRIAL_H
#define GB_COMPARE_TRIAL_H

#include "engines/verdict.h"

struct gb_contender {
	const char *name, *label; /* for JSON, and for people */
	const char *const *variables;
	char flags[GB_REASON_MAX / 2]; /* that a user would give for it */
	bool alone;		       /* it is llama.cpp's own offload */
	bool timed;		       /* or else it only gives its answer */

	const char *failure; /* NULL if it ran */
	struct gb_rates rates;
	char *answer; /* to a fixed request: tokens and probabilities, or NULL; the owner frees it
		       */
	bool accelerated; /* the fast path has served launches */
	double hit_rate;  /* of GreenBoost's expert cache; 0 if there was none */
};

/* What all contenders share. */
struct gb_course {
	char *const *argv;
	size_t context, sequences;
	char build[64]; /* llama.cpp's version, once a server has told it */
};

/* Fills in the second half of @contender. @flags go before its own. */
void gb_run_contender(struct gb_course *course, const char *flags, struct gb_contender *contender);

#endif
