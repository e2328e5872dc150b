/* Short text files, such as those of /proc and /sys. */
#ifndef GB_FILE_H
#define GB_FILE_H

#include "base/util.h"

/* Line @index, counted from 0, without its end. */
bool gb_read_line(const char *path, int index, char *line, size_t size);

#endif
