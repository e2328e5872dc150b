#include "engines/download.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define MAX_FD 256
#define PAGE 4096

/* A whole page, as the descriptor may be for direct I/O. */
static bool is_gguf(int fd)
{
	char *page = aligned_alloc(PAGE, PAGE);
	struct stat file;
	bool found = page && !fstat(fd, &file) && S_ISREG(file.st_mode) && file.st_size &&
		     pread(fd, page, PAGE, 0) >= 4 && !memcmp(page, "GGUF", 4);

	free(page);
	return found;
}

bool gb_download_is_open(void)
{
	for (int fd = 0; fd < MAX_FD; fd++)
		if (is_gguf(fd))
			return true;
	return false;
}

static bool is_among(const char *path, char *const *paths)
{
	for (; *paths; paths++)
		if (!strcmp(path, *paths))
			return true;
	return false;
}

struct gb_gguf *gb_download_read(char error[GB_ERROR_MAX])
{
	char **paths = calloc(MAX_FD + 1, sizeof(*paths));
	struct gb_gguf *model;
	size_t count = 0;

	for (int fd = 0; paths && fd < MAX_FD; fd++) {
		char link[32], *path;

		snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);
		path = is_gguf(fd) ? realpath(link, NULL) : NULL;
		if (path && !is_among(path, paths))
			paths[count++] = path;
		else
			free(path);
	}
	model = count ? gb_gguf_read_parts((const char *const *)paths, error) : NULL;
	while (count--)
		free(paths[count]);
	free(paths);
	return model;
}
