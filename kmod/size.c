// SPDX-License-Identifier: GPL-2.0
/* Sizes as the greenboost command spells them. memparse() would take "11.5G" for 11 bytes. */
#include "greenboost.h"

#include <linux/ctype.h>
#include <linux/string.h>

#define SIZE_LIMIT BIT(50)
#define MAX_QUOTED 40

static const char units[] = "bkmgt";

/* The power of two that @text names, or -1. No unit means bytes. */
static int unit_shift(const char *text)
{
	const char *unit = *text ? strchr(units, tolower(*text)) : NULL;

	if (unit)
		text++;
	if (unit && unit != units) {
		text += tolower(*text) == 'i';
		text += tolower(*text) == 'b';
	}
	if (*skip_spaces(text))
		return -1;
	return unit ? 10 * (unit - units) : 0;
}

static bool parse(const char *text, unsigned long *bytes)
{
	const char *point = text + strspn(text, "0123456789");
	const char *decimals = point + (*point == '.');
	const char *end = decimals + strspn(decimals, "0123456789");
	const char *unit = skip_spaces(end);
	unsigned long whole = 0, part = 0;
	int shift = unit_shift(unit);

	if (shift < 0 || (point == text && end == decimals))
		return false;
	for (; text < point; text++) {
		whole = whole * 10 + (*text - '0');
		if (whole > SIZE_LIMIT >> shift)
			return false;
	}
	while (end > decimals)
		part = (part + ((unsigned long)(*--end - '0') << shift)) / 10;
	*bytes = (whole << shift) + part;

	/* What sysfs shows can be written back, but a plain "40" has surely lost its unit. */
	if (!*unit)
		return point == decimals && IS_ALIGNED(*bytes, GREENBOOST_PAGE_SIZE);
	return *bytes <= SIZE_LIMIT;
}

/* On a bad value, logs it under @name and leaves @bytes alone. */
int gb_parse_size(const char *name, const char *text, unsigned long *bytes)
{
	unsigned long value;

	text = skip_spaces(text);
	if (!parse(text, &value)) {
		pr_err("%s: \"%.*s\" is not a size: expected a number and a unit, such as 40G, 11.5GiB or 512M, up to 1024T\n",
		       name, (int)min_t(size_t, strcspn(text, "\n"), MAX_QUOTED), text);
		return -EINVAL;
	}
	*bytes = value;
	return 0;
}
