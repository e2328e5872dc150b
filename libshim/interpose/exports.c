/* The driver's names, for programs that link to it. copy.c has the rest. */
#include "base/shim.h"
#include "budget/device.h"
#include "interpose/hooks.h"

_Thread_local const void *gb_hook_caller;

/* The program keeps what it is given, and what keeps the hooks inactive now may pass. */
bool gb_resolver_active(const char *symbol)
{
	return starts_with(symbol, "cuGetProcAddress") && gb_driver_bind() &&
	       gb_cu.cuGetProcAddress_v2 && gb_shim_may_serve();
}

#define CALL(hook) (gb_hook_caller = __builtin_return_address(0), (hook))

#define HOOK(name, suffix, version, params, args) \
	GB_DEFINE_EXPORT(name##suffix, params, args, CALL(gb_hook_##name##suffix args))

#define STREAM_HOOK(name, suffix, version, twin, twin_version, params, args)               \
	GB_DEFINE_EXPORT(name##suffix, params, args,                                       \
			 CALL(gb_hook_##name##suffix(gb_cu.name##suffix, CU_STREAM_LEGACY, \
						     GB_UNPACK args)))                     \
	GB_DEFINE_EXPORT(name##suffix##twin, params, args,                                 \
			 CALL(gb_hook_##name##suffix(gb_cu.name##suffix##twin,             \
						     CU_STREAM_PER_THREAD, GB_UNPACK args)))

GB_HOOKED_CALLS(HOOK)
GB_STREAM_CALLS(STREAM_HOOK)
