/* Small jobs on files, most of them in /proc and /sys. */
#ifndef GB_FILE_H
#define GB_FILE_H

#include "base/util.h"

/* Line @index, counted from 0, without its end. */
bool gb_read_line(const char *path, int index, char *line, size_t size);

/* In one write, to a file that exists. Returns 0 or an errno. Safe in a forked child. */
int gb_write_text(const char *path, const char *text);

/* False if a file of @size would pass RLIMIT_FSIZE, and so send the program SIGXFSZ. */
bool gb_file_may_reach(size_t size);

#endif
