/* What follows an engine's upload of weights: the load's progress, and the model file's pages. */
#ifndef GB_UPLOAD_H
#define GB_UPLOAD_H

#include "memory/transfer.h"

/* After @t has been given to the driver. Called inside the gate. */
void gb_uploaded(const struct gb_transfer *t);

#endif
