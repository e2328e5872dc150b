/* What greenboost compare has found, and how that is printed. docs/planning.md describes both
 * forms. */
#ifndef GB_COMPARE_RESULTS_H
#define GB_COMPARE_RESULTS_H

#include "trial.h"

/* The first contenders. llama.cpp with other settings comes after them. */
enum {
	GB_WITH_SHIM,
	GB_IN_PLACE,
	GB_BY_DEFAULT,
	GB_MAX_CONTENDERS = 6
};

enum gb_agreement {
	GB_UNCHECKED,	 /* a run failed, or the fast path served nothing */
	GB_NO_REFERENCE, /* weights on disk cannot be read without the fast path */
	GB_AGREES,
	GB_DIFFERS,
};

struct gb_results {
	struct gb_case found;
	struct gb_course course;
	struct gb_contender contenders[GB_MAX_CONTENDERS];
	size_t count;

	bool from_file; /* the model is too large for memory, and GreenBoost reads it from there */
	struct gb_sides planned; /* before anything was measured */
	enum gb_agreement agreement;
	struct gb_verdict verdict; /* with what was measured, and the flags of a run that beat it */
	bool remembered;
};

void gb_results_text(const struct gb_results *results);
void gb_results_json(const struct gb_results *results);

#endif
