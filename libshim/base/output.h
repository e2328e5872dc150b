/* Writes to descriptors that the shim shares with the program, such as stderr. */
#ifndef GB_OUTPUT_H
#define GB_OUTPUT_H

#include "base/util.h"

/*
 * Raises no signal, and gives up with EAGAIN if the reader has stopped reading. A pipe gets up to
 * PIPE_BUF bytes whole or not at all. Takes no lock. Returns 0 or an errno.
 */
int gb_output(int fd, const char *text, size_t size);

#endif
