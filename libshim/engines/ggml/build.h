/*
 * Remembers a build of ggml on which the fast path has failed. Whether to take a model from the
 * engine is decided before any kernel has run, so only an earlier run can tell.
 */
#ifndef GB_GGML_BUILD_H
#define GB_GGML_BUILD_H

#include "accel/accel.h"

/* Finds out which build is loaded. It asks the loader, so no lock may be held. */
void gb_ggml_identify_build(void);

/* Says once that the fast path does not work, because of @cause. Any lock may be held. */
void gb_ggml_build_fails(const char *cause);

/* Whether that has been said of this build, in this run or an earlier one. No lock is held. */
bool gb_ggml_build_has_failed(void);

/* For gb_accel_register(). It identifies the build too. */
const struct gb_adapter *gb_ggml_adapter(void);

#endif
