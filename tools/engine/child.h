/*
 * Runs the user's llama.cpp as a child, one at a time. What it prints goes to a file in a private
 * directory, where a server also listens, so that no port is taken and no other user can reach it.
 */
#ifndef GB_CHILD_H
#define GB_CHILD_H

#include "base/util.h"

/* The files of that directory. */
enum gb_child_file {
	GB_CHILD_SOCKET,
	GB_CHILD_LOG,
	GB_CHILD_ANSWER,
	GB_CHILD_STATS,
	GB_CHILD_FILES
};

/* The key that a server is given, besides any of the user's. */
#define GB_CHILD_KEY "greenboost"

/* Makes the directory, which goes when this command ends, and finds the shim. Says why not. */
bool gb_child_prepare(void);

const char *gb_child_path(enum gb_child_file file);

/*
 * Starts @argv, with @flags after it, which are words between blanks. @variables are names and
 * values in turn. Says why not.
 */
bool gb_child_start(char *const *argv, const char *flags, const char *const *variables);

/* Waits until it has ended, or serves, or @seconds have passed. */
enum gb_child_state {
	GB_CHILD_ENDED,
	GB_CHILD_SERVES,
	GB_CHILD_LATE
} gb_child_wait(unsigned int seconds);

/* Ends it and what it has started, if they are still running. */
void gb_child_stop(void);

/* Repeats the last lines that it printed, on stderr. */
void gb_child_show_end(void);

#endif
