/*
 * Remembers a build of ggml on which the fast path has failed. Whether to take a model from the
 * engine is decided before any kernel has run, so only an earlier run can tell.
 */
#ifndef GB_GGML_BUILD_H
#define GB_GGML_BUILD_H

#include "base/util.h"

/* Finds out which build is loaded. It asks the loader, so no lock may be held. */
void gb_ggml_identify_build(void);

/* Says once that the fast path does not work, because of @cause. Any lock may be held. */
void gb_ggml_build_fails(const char *cause);

/* Whether that has been said of this build, in this run or an earlier one. No lock is held. */
bool gb_ggml_build_has_failed(void);

/* True for the first to ask, who then tells the user that there is no fast path, and why. */
bool gb_ggml_claim_notice(void);

/* Whether the program links to a ggml whose tensors are not the known struct. No lock is held. */
bool gb_ggml_is_foreign(void);

/* Before the first weights are allocated, at the latest. No lock is held. */
void gb_ggml_start_fast_path(void);

#endif
