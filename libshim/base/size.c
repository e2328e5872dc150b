#include "base/size.h"

#include <stdio.h>
#include <string.h>

static const char units[] = "BKMGT";

static bool is_digit(char c)
{
	return c >= '0' && c <= '9';
}

/* The power of two that @text names, or -1. */
static int unit_shift(const char *text)
{
	const char *unit = *text ? strchr(units, to_upper(*text)) : NULL;

	if (!unit)
		return -1;
	text++;
	if (unit != units) {
		text += to_upper(*text) == 'I';
		text += to_upper(*text) == 'B';
	}
	return *text ? -1 : 10 * (int)(unit - units);
}

struct decimal {
	unsigned __int128 digits, scale;
};

/* Returns what follows the number and its blanks, or NULL if there is no number. */
static const char *parse_decimal(const char *text, struct decimal *number)
{
	bool fraction = false;
	int count = 0;

	*number = (struct decimal){ 0, 1 };
	for (; is_digit(*text) || (*text == '.' && !fraction); text++) {
		if (*text == '.') {
			fraction = true;
			continue;
		}
		if (++count > 20)
			return NULL;
		number->digits = number->digits * 10 + (*text - '0');
		number->scale *= fraction ? 10 : 1;
	}
	return count ? text + strspn(text, " \t") : NULL;
}

bool gb_parse_size(const char *text, size_t *size)
{
	struct decimal number;
	int shift;

	text = parse_decimal(text, &number);
	if (!text)
		return false;
	shift = !number.digits && !*text ? 0 : unit_shift(text);
	if (shift < 0 || (number.digits << shift) / number.scale > GB_SIZE_LIMIT)
		return false;
	*size = (size_t)((number.digits << shift) / number.scale);
	return true;
}

bool gb_parse_speed(const char *text, size_t *speed)
{
	unsigned __int128 bytes;
	struct decimal number;

	text = parse_decimal(text, &number);
	/* That spelling means bits. */
	if (!text || (*text && !same_word(text, "GB/s")) || starts_with(text, "Gb"))
		return false;
	bytes = number.digits * 1000000000 / number.scale;
	if (bytes < GB_SPEED_LEAST || bytes > GB_SPEED_LIMIT)
		return false;
	*speed = (size_t)bytes;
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
