/* Small files in the user's cache directory, for what one run has learned and the next needs. */
#ifndef GB_MEMO_H
#define GB_MEMO_H

#include "base/util.h"

/* The path of the file with this name, which the caller frees; NULL if there is no home. */
char *gb_memo_path(const char *fmt, ...) GB_PRINTF(1, 2);

/* Replaces the file at such a path. False, with errno set, if it could not. */
bool gb_memo_write(const char *path, const char *text);

/* Its start, as a string. False if there is none, or it is older than @days. @path may be NULL. */
bool gb_memo_read(const char *path, unsigned int days, char *text, size_t size);

/* The number on the whole line "@name NUMBER" of such a text. False if there is none. */
bool gb_memo_number(const char *text, const char *name, size_t *number);

#endif
