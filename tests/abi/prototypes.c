/* Compiles only if each row of the tables of calls agrees with NVIDIA's headers. */

/* Declares every variant under its own name, where cuda.h would rename the newest. */
#define __CUDA_API_VERSION_INTERNAL
#include <cuda.h>
#include <cudaTypedefs.h>
#include <nvml.h>

/* The real header stands in for ours. */
#define GB_NVML_ABI_H
#include "base/util.h"
#include "common/extra_calls.h"
#include "common/nvml_extra.h"

#define SAME(real, params) \
	_Static_assert(__builtin_types_compatible_p(real, CUresult(*) params), #real);

/* The typedef for a version exists only if the variant was introduced in it. */
#define CHECK_CALL(name, suffix, version, params, ...) \
	SAME(PFN_##name##_v##version, params)          \
	SAME(typeof(&name##suffix), params)

#define CHECK_TWINS(name, suffix, version, twin, twin_version, params, ...) \
	CHECK_CALL(name, suffix, version, params, )                         \
	SAME(PFN_##name##_v##twin_version##twin, params)

GB_ALL_SINGLE_CALLS(CHECK_CALL)
GB_ALL_TWIN_CALLS(CHECK_TWINS)
