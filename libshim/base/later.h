/* Programs whose own memory is known to grow long after their model has loaded. */
#ifndef GB_LATER_H
#define GB_LATER_H

#include "base/util.h"

/* How much, for the program with these arguments and the caller's environment. */
size_t gb_later_growth(char *const *argv);

#endif
