/* Small jobs on files, most of them in /proc and /sys. */
#ifndef GB_FILE_H
#define GB_FILE_H

#include <stdio.h>
#include <sys/vfs.h>

#include "base/util.h"

/*
 * A path for the caller to free, or NULL. A buffer of PATH_MAX bytes is too much for the stack of
 * a thread that the program has made small.
 */
char *gb_path(const char *fmt, ...) GB_PRINTF(1, 2);

/* Opens such a path for reading, or returns NULL and sets errno. It counts a shortage. */
FILE *gb_open_text(const char *fmt, ...) GB_PRINTF(1, 2);

/* Line @index, counted from 0, without its end. */
bool gb_read_line(const char *path, int index, char *line, size_t size);

/* In one write, to a file that exists. Returns 0 or an errno. Safe in a forked child. */
int gb_write_text(const char *path, const char *text);

/* Has @visit look at all the bytes of a file. False if it cannot be mapped, and else as @visit. */
bool gb_scan_file(const char *path, bool (*visit)(const char *bytes, size_t size, void *data),
		  void *data);

/* Whether the files of such a file system are in RAM, and on no disk. */
bool gb_fs_is_ram(const struct statfs *fs);

/* False if a file of @size would pass RLIMIT_FSIZE, and so send the program SIGXFSZ. */
bool gb_file_may_reach(size_t size);

#endif
