/* Remembers how well the expert cache has served a model, so that the next estimate knows. */
#ifndef GB_HIT_RATE_H
#define GB_HIT_RATE_H

#include "cost/estimate.h"

/* Has that done when this process exits. It is called at most once. */
void gb_hit_rate_watch(const struct gb_premises *given, const struct gb_split *split);

#endif
