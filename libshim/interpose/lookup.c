/* Hands out hooks to programs that look the driver's functions up, as every CUDA runtime does. */
#include <string.h>

#include "base/loader.h"
#include "base/shim.h"
#include "interpose/hooks.h"

struct hook {
	const char *name, *symbol;
	int version;
	cuuint64_t flags; /* with which cuGetProcAddress gives this variant */
	size_t real_at;	  /* in gb_cu */
	void *fn;
};

#define ROW(name, symbol, version, flags) \
	{ #name, #symbol, version, flags, offsetof(struct gb_driver, symbol), (void *)(symbol) },
#define ONE(name, suffix, version, ...) \
	ROW(name, name##suffix, version, CU_GET_PROC_ADDRESS_LEGACY_STREAM)
#define TWINS(name, suffix, version, twin, twin_version, ...) \
	ONE(name, suffix, version, )                          \
	ROW(name, name##suffix##twin, twin_version, CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM)

static const struct hook hooks[] = { GB_HOOKED_CALLS(ONE) GB_STREAM_CALLS(TWINS)
					     GB_COPY_CALLS(TWINS) };

static void *real_of(const struct hook *hook)
{
	void *fn;

	memcpy(&fn, (const char *)&gb_cu + hook->real_at, sizeof(fn));
	return fn;
}

/*
 * This must never call the driver. One that forwards to another library, as WSL2's does, comes here
 * while it is still filling its own table.
 */
void *gb_dlsym_cuda(void *handle, const char *symbol)
{
	const struct hook *hook = NULL;
	void *found;

	for (size_t i = 0; i < ARRAY_SIZE(hooks); i++)
		if (!strcmp(hooks[i].symbol, symbol))
			hook = &hooks[i];
	if (!hook || !gb_driver_bind() || !gb_shim_may_serve())
		return gb_next_dlsym()(handle, symbol);

	/* Last, so that dlerror() is about the program's own look-up. */
	found = gb_real_dlsym()(handle, symbol);
	return found && found == real_of(hook) ? hook->fn : found;
}

/* The resolver need not answer with the exported symbol, so it is asked for the known variant. */
static bool is_variant(const struct hook *hook, const void *fn)
{
	void *known = NULL;

	if (!real_of(hook))
		return false;
	return fn == real_of(hook) ||
	       (!gb_cu.cuGetProcAddress_v2(hook->name, &known, hook->version, hook->flags, NULL) &&
		fn == known);
}

/* A variant that is older or newer than the known ones has another ABI, and passes through. */
static CUresult substitute(CUresult err, const char *name, void **fn)
{
	for (size_t i = 0; !err && *fn && i < ARRAY_SIZE(hooks); i++) {
		if (!strcmp(hooks[i].name, name) && is_variant(&hooks[i], *fn)) {
			*fn = hooks[i].fn;
			break;
		}
	}
	return err;
}

CUresult gb_hook_cuGetProcAddress(const char *name, void **fn, int version, cuuint64_t flags)
{
	return substitute(gb_cu.cuGetProcAddress(name, fn, version, flags), name, fn);
}

CUresult gb_hook_cuGetProcAddress_v2(const char *name, void **fn, int version, cuuint64_t flags,
				     CUdriverProcAddressQueryResult *status)
{
	return substitute(gb_cu.cuGetProcAddress_v2(name, fn, version, flags, status), name, fn);
}
