/* Where options come from: the system's file, then the user's, then the environment. */
#ifndef GB_CONFIG_H
#define GB_CONFIG_H

#include "base/options.h"

#define GB_SYSTEM_CONFIG "/etc/greenboost.conf"

/*
 * Starts from the defaults and applies every source, for the program that @argv would start. A file
 * that does not exist is no error.
 */
bool gb_config_load_for(char *const *argv, struct gb_options *opts, const char *system_file,
			char error[GB_ERROR_MAX]);

/* The same for this one. */
static inline bool gb_config_load(struct gb_options *opts, const char *system_file,
				  char error[GB_ERROR_MAX])
{
	return gb_config_load_for(NULL, opts, system_file, error);
}

#endif
