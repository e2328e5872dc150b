#include "base/size.h"

#include <stdio.h>
#include <string.h>

static const char units[] = "BKMGT";

static bool is_digit(char c)
{
	return c >= '0' && c <= '9';
}

/* Not toupper(): in a Turkish locale that does not map i to I. */
static char upper(char c)
{
	if (c >= 'a' && c <= 'z')
		return (char)(c - 'a' + 'A');
	return c;
}

/* The power of two that @text names, or -1. */
static int unit_shift(const char *text)
{
	const char *unit = *text ? strchr(units, upper(*text)) : NULL;

	if (!unit)
		return -1;
	text++;
	if (unit != units) {
		text += upper(*text) == 'I';
		text += upper(*text) == 'B';
	}
	return *text ? -1 : 10 * (int)(unit - units);
}

bool gb_parse_size(const char *text, size_t *size)
{
	unsigned __int128 digits = 0, scale = 1;
	bool fraction = false;
	int count = 0, shift;

	for (; is_digit(*text) || (*text == '.' && !fraction); text++) {
		if (*text == '.') {
			fraction = true;
			continue;
		}
		if (++count > 20)
			return false;
		digits = digits * 10 + (*text - '0');
		scale *= fraction ? 10 : 1;
	}
	text += strspn(text, " \t");
	shift = !digits && !*text ? 0 : unit_shift(text);
	if (!count || shift < 0 || (digits << shift) / scale > GB_SIZE_LIMIT)
		return false;
	*size = (size_t)((digits << shift) / scale);
	return true;
}

struct gb_size_text gb_format_size(size_t size)
{
	struct gb_size_text out;
	unsigned int unit = 0;
	size_t tenths;

	while (units[unit + 1] && size >> (10 * (unit + 1)))
		unit++;
	if (!unit) {
		snprintf(out.text, sizeof(out.text), "%zu B", size);
		return out;
	}
	tenths = (size_t)((((unsigned __int128)size * 20 >> (10 * unit)) + 1) / 2);
	snprintf(out.text, sizeof(out.text), "%zu.%zu %ciB", tenths / 10, tenths % 10, units[unit]);
	return out;
}
