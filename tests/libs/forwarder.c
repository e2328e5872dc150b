/*
 * A libcuda.so.1 that, like WSL2's, only forwards to another library, whose path is in INNER. It
 * finds all the functions at once: as it loads if EARLY is set, and otherwise at the first call.
 */
#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>

#include "base/util.h"
#include "common/extra_calls.h"
#include "cuda/abi.h"

/* Integers and pointers are passed alike, and no function has more parameters than this. */
#define PARAMS \
	(long a, long b, long c, long d, long e, long f, long g, long h, long i, long j, long k)
#define ARGS (a, b, c, d, e, f, g, h, i, j, k)

#define EACH_SINGLE(name, suffix, ...) EACH(name##suffix)
#define EACH_TWIN(name, suffix, version, twin, ...) EACH(name##suffix) EACH(name##suffix##twin)
/* clang-format off */
#define ALL GB_PLAIN_CALLS(EACH_SINGLE) GB_HOOKED_CALLS(EACH_SINGLE) GB_EXTRA_CALLS(EACH_SINGLE) \
	GB_STREAM_CALLS(EACH_TWIN) GB_COPY_CALLS(EACH_TWIN)

static pthread_once_t once = PTHREAD_ONCE_INIT;

#define EACH(symbol) static CUresult(*inner_##symbol) PARAMS;
ALL
#undef EACH

static void fill_table(void)
{
	void *inner = dlopen(getenv("INNER"), RTLD_NOW);

#define EACH(symbol) inner_##symbol = dlsym(inner, #symbol);
	ALL
#undef EACH
}

__attribute__((constructor)) static void start(void)
{
	if (getenv("EARLY"))
		pthread_once(&once, fill_table);
}

#define EACH(symbol)                                                  \
	GB_EXPORT CUresult forward_##symbol PARAMS __asm__(#symbol); \
	CUresult forward_##symbol PARAMS                              \
	{                                                             \
		pthread_once(&once, fill_table);                      \
		return inner_##symbol ARGS;                           \
	}
ALL
	/* clang-format on */
