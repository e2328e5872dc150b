/* The subcommands of greenboost. Each gets its own name in argv[0], and returns the exit status. */
#ifndef GB_COMMANDS_H
#define GB_COMMANDS_H

#include "base/util.h"

#define EXIT_USAGE 2

/* Prints one line on stderr, and returns @status. */
int gb_fail(int status, const char *fmt, ...) GB_PRINTF(2, 3);

/* The status after printing to stdout, which may be a full disk or a closed pipe. */
int gb_finish_output(void);

int gb_print_version(void);

/* Whether @fd is a terminal that understands escape sequences. */
bool gb_is_terminal(int fd);

/* Whether stdout is one, and NO_COLOR is unset or empty. */
bool gb_wants_colour(void);

int gb_compare_speeds(int argc, char **argv);
int gb_disable(int argc, char **argv);
int gb_doctor(int argc, char **argv);
int gb_enable(int argc, char **argv);
int gb_plan(int argc, char **argv);
int gb_pool(int argc, char **argv);
int gb_release(int argc, char **argv);
int gb_run(int argc, char **argv);
int gb_status(int argc, char **argv);
int gb_swap(int argc, char **argv);

#endif
