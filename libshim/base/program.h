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

/* For any process that /proc shows. The first gives 0 if it does not say. */
size_t gb_process_parent(size_t pid);
/* The file name of the script, or the module, that Python or a shell is running; or nothing. */
void gb_process_script(size_t pid, char *name, size_t size);

#endif
