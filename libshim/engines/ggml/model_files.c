#include "engines/ggml/model_files.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "disk/fd.h"

#define MAX_FD 256
#define PAGE 4096

/* A whole page, as the descriptor may be for direct I/O. The shim's own are of earlier models. */
static bool is_gguf(int fd)
{
	char *page = aligned_alloc(PAGE, PAGE);
	struct stat file;
	bool found = page && !fstat(fd, &file) && S_ISREG(file.st_mode) && file.st_size &&
		     !gb_fd_is_kept(fd) && pread(fd, page, PAGE, 0) >= 4 &&
		     !memcmp(page, "GGUF", 4);

	free(page);
	return found;
}

int gb_next_model_file(int fd)
{
	while (fd < MAX_FD && !is_gguf(fd))
		fd++;
	return fd < MAX_FD ? fd : -1;
}

static bool is_among(const char *path, char *const *paths)
{
	for (; *paths; paths++)
		if (!strcmp(path, *paths))
			return true;
	return false;
}

char **gb_model_files(void)
{
	char **paths = calloc(MAX_FD + 1, sizeof(*paths));
	size_t count = 0;

	for (int fd = 0; paths && (fd = gb_next_model_file(fd)) >= 0; fd++) {
		char link[32], *path;

		snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);
		path = realpath(link, NULL);
		if (path && !is_among(path, paths))
			paths[count++] = path;
		else
			free(path);
	}
	if (count)
		return paths;
	free(paths);
	return NULL;
}

void gb_model_files_free(char **paths)
{
	for (char **path = paths; path && *path; path++)
		free(*path);
	free(paths);
}
