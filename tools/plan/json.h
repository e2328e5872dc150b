/*
 * Finds values in JSON text, without copying. A value is a pointer to its first character, and NULL
 * is one that is missing or malformed. Every function takes NULL, so look-ups can be chained.
 */
#ifndef GB_PLAN_JSON_H
#define GB_PLAN_JSON_H

#include "base/util.h"

/* The value that is all of @text. Brackets and quotes are matched, and no more is checked. */
const char *gb_json_document(const char *text);

const char *gb_json_member(const char *object, const char *name);

/* An array's elements. */
const char *gb_json_first(const char *array);
const char *gb_json_next(const char *element);

/* Whether @value is the string @text, written without escapes. */
bool gb_json_is(const char *value, const char *text);

/* How many characters @value has, with the blanks after it; 0 if it is missing. */
size_t gb_json_length(const char *value);

/* 0 if @value is no number. */
double gb_json_number(const char *value);

#endif
