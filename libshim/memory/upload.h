/* Keeps a model file's pages in the page cache from crowding out those that are still to load. */
#ifndef GB_UPLOAD_H
#define GB_UPLOAD_H

#include "memory/transfer.h"

/* After @t has been given to the driver. Called inside the gate. */
void gb_uploaded(const struct gb_transfer *t);

#endif
