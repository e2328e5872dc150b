#include "json.h"

#include <stdlib.h>
#include <string.h>

#define SPACE " \t\r\n"

static const char *skip_space(const char *at)
{
	return at ? at + strspn(at, SPACE) : NULL;
}

/* What follows @sign, if that is the next character. */
static const char *past(const char *at, char sign)
{
	return at && *at == sign ? skip_space(at + 1) : NULL;
}

static const char *closing_quote(const char *string)
{
	for (const char *at = string + 1; *at; at++) {
		if (*at == '"')
			return at;
		if (*at == '\\' && at[1])
			at++;
	}
	return NULL;
}

static const char *past_value(const char *at)
{
	size_t depth = 0;

	if (!at)
		return NULL;
	if (*at != '"' && *at != '[' && *at != '{')
		return skip_space(at + strcspn(at, ",]}" SPACE));
	for (; *at; at++) {
		if (*at == '"')
			at = closing_quote(at);
		if (!at)
			break;
		depth += *at == '[' || *at == '{';
		depth -= *at == ']' || *at == '}';
		if (!depth)
			return skip_space(at + 1);
	}
	return NULL;
}

const char *gb_json_document(const char *text)
{
	const char *value = skip_space(text), *end = past_value(value);

	return end && end > value && !*end ? value : NULL;
}

const char *gb_json_member(const char *object, const char *name)
{
	for (const char *key = past(object, '{'); key;) {
		const char *value = past(past_value(key), ':');

		if (gb_json_is(key, name))
			return value;
		key = gb_json_next(value);
	}
	return NULL;
}

const char *gb_json_first(const char *array)
{
	const char *element = past(array, '[');

	return element && *element != ']' ? element : NULL;
}

const char *gb_json_next(const char *element)
{
	return past(past_value(element), ',');
}

bool gb_json_is(const char *value, const char *text)
{
	return value && *value == '"' && starts_with(value + 1, text) &&
	       value[1 + strlen(text)] == '"';
}

size_t gb_json_length(const char *value)
{
	const char *end = past_value(value);

	return end ? (size_t)(end - value) : 0;
}

double gb_json_number(const char *value)
{
	return value ? strtod(value, NULL) : 0;
}
