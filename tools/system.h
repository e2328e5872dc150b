/* Small dealings with the system that the subcommands share. */
#ifndef GB_SYSTEM_H
#define GB_SYSTEM_H

#include <limits.h>

#include "base/util.h"

/* Beside the command, as in the build directory, or in lib/ next to its bin/. Says why not. */
bool gb_find_library(const char *name, const char *advice, char path[PATH_MAX]);

/* As execvp, but also looks in the sbin directories, which a user's PATH may lack. */
void gb_exec_tool(const char *const argv[]);

/* Runs a program to its end, and keeps the start of all that it printed. False unless it exits 0.
 */
bool gb_run_tool(const char *const argv[], char *output, size_t size);

#endif
