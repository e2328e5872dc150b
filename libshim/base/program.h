/* Which program this is, and which started it, by their command lines. */
#ifndef GB_PROGRAM_H
#define GB_PROGRAM_H

#include "base/util.h"

/* This process's arguments, ending in NULL, as one block for free(). NULL if /proc does not say. */
char **gb_program_arguments(void);

/*
 * Whether this process, or one that it descends from, goes by @name, in any case. That is its
 * command's file name, or its script's or module's under Python or a shell; ComfyUI's main.py is
 * "comfyui". @argv is NULL, or what this process is about to become.
 */
bool gb_program_is(const char *name, char *const *argv);

#endif
