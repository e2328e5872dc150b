/* --report auto: tells a program its card's real size where it is better off with that. */
#ifndef GB_REPORT_H
#define GB_REPORT_H

#include "base/util.h"

/*
 * Called before each answer about memory, with no lock held; @total is the real card's. It may set
 * gb_options.report: to GB_REPORT_REAL, and then gb_stats.aside says why, or to a size. For
 * llama.cpp that waits for a context, and for the dry run if there will be one.
 *
 * False if the driver's own answer is to stand.
 */
bool gb_report_choose(size_t total);

/* Whether the options leave that choice to the cost model. */
bool gb_report_follows_estimate(void);

#endif
