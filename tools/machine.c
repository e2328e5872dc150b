#include "machine.h"

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "base/file.h"

const char *gb_root(void)
{
	return "";
}

/* A driver that has to wake several GPUs takes some seconds for each. */
unsigned int gb_patience_ms(void)
{
	return 30000;
}

int gb_write_attribute(const char *path, const char *text)
{
	return gb_write_text(path, text);
}

struct gb_path gb_under(const char *root, const char *path)
{
	struct gb_path whole;

	snprintf(whole.text, sizeof(whole.text), "%s%s", root, path);
	return whole;
}

bool gb_read_number(const char *path, size_t *number)
{
	char line[32], *end;

	if (!gb_read_line(path, 0, line, sizeof(line)))
		return false;
	*number = strtoull(line, &end, 0);
	return end != line;
}

void gb_sleep_ms(unsigned int milliseconds)
{
	nanosleep(&(struct timespec){ milliseconds / 1000, milliseconds % 1000 * 1000000L }, NULL);
}
