/* A library with the name of the one that launches torch.compile's kernels. */
#include "libs/relays.h"

RELAY(inductor_relay)
