#include "host/ceilings.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/file.h"
#include "base/shortage.h"

/* A registered piece is mapped twice, and cuts the range that was reserved for it. */
#define MAPPINGS_A_PIECE 3
/* For a backend's self-test, and for what the driver maps itself. */
#define SPARE_MAPPINGS 32

/* 0 if the file does not say. */
static size_t first_number(const char *path)
{
	char line[32];

	return gb_read_line(path, 0, line, sizeof(line)) ? strtoull(line, NULL, 10) : 0;
}

static size_t count_mappings(void)
{
	FILE *maps = gb_open_text("/proc/self/maps");
	size_t count = 0;

	if (!maps)
		return 0;
	for (int c; (c = getc_unlocked(maps)) != EOF;)
		count += c == '\n';
	fclose(maps);
	return count;
}

static bool lacks_mappings(size_t pieces)
{
	size_t most = first_number("/proc/sys/vm/max_map_count");

	return most && count_mappings() + MAPPINGS_A_PIECE * pieces + SPARE_MAPPINGS > most;
}

static bool lacks_address_space(size_t size)
{
	size_t used = first_number("/proc/self/statm") * (size_t)sysconf(_SC_PAGESIZE);
	struct rlimit limit;

	return !getrlimit(RLIMIT_AS, &limit) && used + size > limit.rlim_cur;
}

const char *gb_descriptor_ceiling(void)
{
	int err = gb_descriptor_shortage();

	if (err == ENFILE)
		return "the machine has too many files open: raise the sysctl fs.file-max";
	return err ? "the program has too many files open: raise ulimit -n" : NULL;
}

const char *gb_ceiling_reached(size_t size, size_t piece)
{
	if (lacks_mappings(round_up(size, piece) / piece))
		return "the program has too many mappings: raise the sysctl vm.max_map_count";
	if (lacks_address_space(2 * size))
		return "the program's address space is limited: raise ulimit -v";
	if (!gb_file_may_reach(piece))
		return "the size of a memfd is limited as a file's is: raise ulimit -f";
	return NULL;
}
