/* Small files in the user's cache directory, for what one run has learned and the next needs. */
#ifndef GB_MEMO_H
#define GB_MEMO_H

#include "base/util.h"

/* The path of the file with this name, which the caller frees; NULL if there is no home. */
char *gb_memo_path(const char *fmt, ...) GB_PRINTF(1, 2);

/* Replaces the file at such a path. False, with errno set, if it could not. */
bool gb_memo_write(const char *path, const char *text);

#endif
