/* Prints a plan. docs/planning.md describes both forms. */
#ifndef GB_SHOW_H
#define GB_SHOW_H

#include "engines/verdict.h"

struct gb_outlook {
	struct gb_case found;
	struct gb_verdict verdict;
	size_t lacking; /* bytes that the model's files lack so far */
};

/* Where llama.cpp chooses the context, that depends on what it is told. */
static inline size_t gb_shown_context(const struct gb_outlook *outlook)
{
	const struct gb_verdict *verdict = &outlook->verdict;

	if (!verdict->estimated)
		return outlook->found.given.needs.context;
	if (verdict->from_file)
		return verdict->paged.context;
	return verdict->told == GB_TOLD_REAL ? verdict->estimate.engine_context :
					       verdict->estimate.context;
}

void gb_show_text(const struct gb_outlook *outlook);
void gb_show_json(const struct gb_outlook *outlook);

/* Parts of those, which compare prints too: the lines on the model, and members of an object. */
void gb_show_model(const struct gb_premises *given, size_t context);
void gb_show_model_json(const struct gb_premises *given, size_t context);
void gb_show_verdict_json(const struct gb_verdict *verdict);

#endif
