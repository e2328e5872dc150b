/* The directory that --disk names. The command checks it as the shim will use it. */
#ifndef GB_DISKDIR_H
#define GB_DISKDIR_H

#include "base/options.h"

/*
 * Opens a file there that has no name, so that only its owner has it, and it goes when the process
 * does. Or returns -1, and says in @error why the directory will not do.
 */
int gb_diskdir_open(const char *dir, char error[GB_ERROR_MAX]);

/* The space that may be taken. */
size_t gb_diskdir_free(const char *dir);

#endif
