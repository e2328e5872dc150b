/* Reads a command line as llama.cpp does. Lists are GB_WORDS, and a @variable may be NULL. */
#ifndef GB_LLAMA_FLAGS_H
#define GB_LLAMA_FLAGS_H

#include "base/util.h"

/* False if @text is NULL. */
bool gb_is_one_of(const char *text, const char *const *words);

/* What follows the last of @flags, or else the variable's value, or NULL. */
const char *gb_flag_value(char *const *argv, const char *variable, const char *const *flags);

bool gb_flag_is_set(char *const *argv, const char *variable, const char *const *flags);

#endif
