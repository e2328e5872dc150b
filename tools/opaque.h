/*
 * Programs that start others without the C library, so that the shim cannot see what they pass on.
 */
#ifndef GB_OPAQUE_H
#define GB_OPAQUE_H

/* Says so if @program, which is searched for in PATH, is static or written in Go. */
void gb_warn_if_opaque(const char *program);

#endif
