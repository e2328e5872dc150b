/* A library with the name of the one that holds PyTorch's kernels, and begins its captures. */
#include "libs/relays.h"

CUresult torch_relay(typeof(runtime_relay) *runtime, const struct driver_call *call)
{
	volatile CUresult err = runtime(call);

	return err;
}
