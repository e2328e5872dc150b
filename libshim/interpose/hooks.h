/* The hooks behind the exported names. They are reached only while the shim is enabled. */
#ifndef GB_HOOKS_H
#define GB_HOOKS_H

#include "base/loader.h"
#include "budget/budget.h"
#include "cuda/driver.h"

#define GB_DECLARE_HOOK(name, suffix, version, params, args) CUresult gb_hook_##name##suffix params;

/* One hook serves both twins: @real is the one that was called, and @zero its stream 0. */
#define GB_DECLARE_STREAM_HOOK(name, suffix, version, twin, twin_version, params, args) \
	CUresult gb_hook_##name##suffix(CUresult(*real) params, CUstream zero, GB_UNPACK params);

GB_HOOKED_CALLS(GB_DECLARE_HOOK)
GB_STREAM_CALLS(GB_DECLARE_STREAM_HOOK)

/*
 * For when the hooks are not active: whether @symbol is a resolver that must hand out hooks even
 * so.
 */
bool gb_resolver_active(const char *symbol);

/* Defines an exported name, which evaluates @call if the hooks are active. */
#define GB_DEFINE_EXPORT(symbol, params, args, call)                            \
	GB_EXPORT CUresult symbol params                                        \
	{                                                                       \
		bool active = gb_hooks_active() || gb_resolver_active(#symbol); \
                                                                                \
		if (!gb_driver_bind() || !gb_cu.symbol)                         \
			return CUDA_ERROR_NOT_INITIALIZED;                      \
		return active ? (call) : gb_cu.symbol args;                     \
	}

#define GB_DECLARE_EXPORT(name, suffix, version, params, ...) \
	GB_EXPORT CUresult name##suffix params;
#define GB_DECLARE_TWIN_EXPORTS(name, suffix, version, twin, twin_version, params, ...) \
	GB_EXPORT CUresult name##suffix params;                                         \
	GB_EXPORT CUresult name##suffix##twin params;

GB_HOOKED_CALLS(GB_DECLARE_EXPORT)
GB_STREAM_CALLS(GB_DECLARE_TWIN_EXPORTS)
GB_COPY_CALLS(GB_DECLARE_TWIN_EXPORTS)

/* Where the latest call on this thread came from. Copies do not count. */
extern _Thread_local const void *gb_hook_caller;

/* The dlsym that the program would have called without the shim. */
gb_dlsym_fn gb_next_dlsym(void);

/* dlsym on a handle, for a name of the driver's or of NVML's. */
void *gb_dlsym_cuda(void *handle, const char *symbol);
void *gb_dlsym_nvml(void *handle, const char *symbol);

#endif
