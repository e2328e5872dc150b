/* Where options come from: the system's file, then the user's, then the environment. */
#ifndef GB_CONFIG_H
#define GB_CONFIG_H

#include "base/options.h"

#define GB_SYSTEM_CONFIG "/etc/greenboost.conf"

/* Applies one file. One that does not exist is no error. */
bool gb_config_read(struct gb_options *opts, const char *path, char error[GB_ERROR_MAX]);

/* Starts from the defaults and applies every source. */
bool gb_config_load(struct gb_options *opts, const char *system_file, char error[GB_ERROR_MAX]);

#endif
