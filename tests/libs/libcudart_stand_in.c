/* A library whose name starts as the CUDA runtime's does, and which calls the driver as that does.
 */
#include "libs/relays.h"

RELAY(runtime_relay)
