/* The _ptsz and _ptds twins: the same calls, with stream 0 meaning the thread's own stream. */
#include "sim/sim.h"

_Thread_local bool sim_in_twin;

/* Being inline, the bodies of the calls that the simulator lacks are never emitted. */
#define BODY(name, suffix, version, twin, twin_version, params, args, ...)        \
	__attribute__((unused)) static inline CUresult twin_##name##suffix params \
	{                                                                         \
		CUresult err;                                                     \
                                                                                  \
		sim_in_twin = true;                                               \
		err = name##suffix args;                                          \
		sim_in_twin = false;                                              \
		return err;                                                       \
	}

GB_ALL_TWIN_CALLS(BODY)

#define TWIN(symbol, twin) \
	extern typeof(symbol) symbol##twin __attribute__((alias("twin_" #symbol)))
#define COPY_TWINS(sync, async) \
	TWIN(sync, _ptds);      \
	TWIN(async, _ptsz)

TWIN(cuEventRecord, _ptsz);
TWIN(cuGraphLaunch, _ptsz);
TWIN(cuLaunchCooperativeKernel, _ptsz);
TWIN(cuLaunchHostFunc, _ptsz);
TWIN(cuLaunchKernel, _ptsz);
TWIN(cuLaunchKernelEx, _ptsz);
TWIN(cuMemAllocAsync, _ptsz);
TWIN(cuMemAllocFromPoolAsync, _ptsz);
TWIN(cuMemFreeAsync, _ptsz);
TWIN(cuMemcpy2DUnaligned_v2, _ptds);
TWIN(cuMemcpy3DBatchAsync_v2, _ptsz);
TWIN(cuMemcpyBatchAsync_v2, _ptsz);
TWIN(cuStreamBeginCapture_v2, _ptsz);
TWIN(cuStreamEndCapture, _ptsz);
TWIN(cuStreamGetCaptureInfo, _ptsz);
TWIN(cuStreamSynchronize, _ptsz);
TWIN(cuStreamWaitEvent, _ptsz);
TWIN(cuStreamWriteValue32_v2, _ptsz);
TWIN(cuStreamWriteValue64_v2, _ptsz);

COPY_TWINS(cuMemcpy, cuMemcpyAsync);
COPY_TWINS(cuMemcpy2D_v2, cuMemcpy2DAsync_v2);
COPY_TWINS(cuMemcpy3D_v2, cuMemcpy3DAsync_v2);
COPY_TWINS(cuMemcpy3DPeer, cuMemcpy3DPeerAsync);
COPY_TWINS(cuMemcpyDtoD_v2, cuMemcpyDtoDAsync_v2);
COPY_TWINS(cuMemcpyDtoH_v2, cuMemcpyDtoHAsync_v2);
COPY_TWINS(cuMemcpyHtoD_v2, cuMemcpyHtoDAsync_v2);
COPY_TWINS(cuMemcpyPeer, cuMemcpyPeerAsync);
COPY_TWINS(cuMemsetD8_v2, cuMemsetD8Async);
COPY_TWINS(cuMemsetD16_v2, cuMemsetD16Async);
COPY_TWINS(cuMemsetD32_v2, cuMemsetD32Async);
COPY_TWINS(cuMemsetD2D8_v2, cuMemsetD2D8Async);
COPY_TWINS(cuMemsetD2D16_v2, cuMemsetD2D16Async);
COPY_TWINS(cuMemsetD2D32_v2, cuMemsetD2D32Async);
