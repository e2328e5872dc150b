/* Has the user's llama.cpp size its model, and stops it before it loads any weights. */
#ifndef GB_ASK_H
#define GB_ASK_H

#include "engines/case.h"

/*
 * Reads the options as the shim will for @argv, prepares for children, and gives the case that the
 * shim would judge. Returns GB_CONTINUE, and then the caller frees the layout; or else an exit
 * status, having said why. With @afresh, the machine is measured again.
 */
int gb_ask_engine(char *const *argv, bool afresh, struct gb_case *found);

#endif
