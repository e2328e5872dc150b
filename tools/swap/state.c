#include "state.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "../commands.h"
#include "../machine.h"
#include "base/file.h"

static int lock = -1;

static struct gb_path path_of(const char *name)
{
	return gb_under(GB_SWAP_DIR "/", name);
}

bool gb_swap_lock(void)
{
	if (geteuid())
		return gb_fail(false, "only root can change swap: use sudo");
	if (!mkdir(GB_SWAP_DIR, 0755))
		chmod(GB_SWAP_DIR, 0755);
	/* Not the directory itself, which any user could open and keep locked. */
	lock = open(path_of("lock").text, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
	if (lock >= 0 && !TEMP_FAILURE_RETRY(flock(lock, LOCK_EX)))
		return true;
	return gb_fail(false, "cannot lock " GB_SWAP_DIR ": %s", strerror(errno));
}

void gb_swap_unlock(void)
{
	close(lock);
	lock = -1;
}

bool gb_swap_read(const char *name, size_t *numbers, size_t count)
{
	char line[256], *at = line, *end;

	if (!gb_read_line(path_of(name).text, 0, line, sizeof(line)))
		return false;
	for (size_t i = 0; i < count; i++, at = end) {
		numbers[i] = strtoull(at, &end, 10);
		if (end == at)
			return false;
	}
	return true;
}

bool gb_swap_write(const char *name, const size_t *numbers, size_t count)
{
	struct gb_path path = path_of(name), draft = path_of("draft");
	FILE *file = fopen(draft.text, "we");

	if (file) {
		fchmod(fileno(file), 0644);
		for (size_t i = 0; i < count; i++)
			fprintf(file, "%zu ", numbers[i]);
		fputc('\n', file);
		if (!fclose(file) && !rename(draft.text, path.text))
			return true;
	}
	return gb_fail(false, "cannot write %s: %s", path.text, strerror(errno));
}

void gb_swap_remove(const char *name)
{
	unlink(path_of(name).text);
}

bool gb_swap_read_wish(struct gb_swap_wish *wish)
{
	size_t n[5];

	if (!gb_swap_read("wish", n, ARRAY_SIZE(n)))
		return false;
	*wish = (struct gb_swap_wish){ n[0], n[1], n[2], (int)n[3], n[4] };
	return true;
}

bool gb_swap_write_wish(const struct gb_swap_wish *wish)
{
	size_t n[] = { wish->size, wish->limit, wish->gpu, (size_t)wish->priority,
		       wish->mains_only };

	return gb_swap_write("wish", n, ARRAY_SIZE(n));
}

static bool supply_says(const char *supply, const char *file, const char *word)
{
	char path[256], line[32];

	snprintf(path, sizeof(path), "%s/%s", supply, file);
	return gb_read_line(path, 0, line, sizeof(line)) && !strcmp(line, word);
}

/* The battery of a mouse has the scope "Device". A machine with none of its own is on mains. */
static bool on_battery(void)
{
	bool battery = false, mains = false;
	glob_t supplies;

	if (glob("/sys/class/power_supply/*", 0, NULL, &supplies))
		return false;
	for (size_t i = 0; i < supplies.gl_pathc; i++) {
		const char *supply = supplies.gl_pathv[i];

		if (supply_says(supply, "scope", "Device"))
			continue;
		if (supply_says(supply, "type", "Battery"))
			battery = true;
		else
			mains |= supply_says(supply, "online", "1") ||
				 supply_says(supply, "online", "2");
	}
	globfree(&supplies);
	return battery && !mains;
}

const char *gb_swap_pause(const struct gb_swap_wish *wish)
{
	if (gb_swap_read("asleep", NULL, 0))
		return "until the machine wakes";
	return wish->mains_only && on_battery() ? "until there is mains power" : NULL;
}
