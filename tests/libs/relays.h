/*
 * The shim looks at which libraries a call has come through. These pass one on, each from a library
 * of its own. Their results are volatile, because a tail call would leave no trace on the stack.
 */
#ifndef RELAYS_H
#define RELAYS_H

#include "common/cuda_extra.h"

/* A launch or, with no @kernel, the start of a capture. */
struct driver_call {
	typeof(cuLaunchKernel) *launch;
	typeof(cuStreamBeginCapture_v2) *capture;
	CUstream stream;
	CUfunction kernel;
	unsigned int blocks, threads;
	void **params;
};

GB_EXPORT CUresult runtime_relay(const struct driver_call *call);
GB_EXPORT CUresult inductor_relay(const struct driver_call *call);
GB_EXPORT CUresult torch_relay(typeof(runtime_relay) *runtime, const struct driver_call *call);

#define RELAY(name)                                                                              \
	CUresult name(const struct driver_call *call)                                            \
	{                                                                                        \
		volatile CUresult err =                                                          \
			call->kernel ?                                                           \
				call->launch(call->kernel, call->blocks, 1, 1, call->threads, 1, \
					     1, 0, call->stream, call->params, NULL) :           \
				call->capture(call->stream, CU_STREAM_CAPTURE_MODE_GLOBAL);      \
                                                                                                 \
		return err;                                                                      \
	}

#endif
