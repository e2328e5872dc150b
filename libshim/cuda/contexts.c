#include "cuda/contexts.h"

#include <stdatomic.h>

static _Atomic CUcontext contexts[GB_MAX_CONTEXTS];

static bool replace(CUcontext old, CUcontext new)
{
	for (size_t i = 0; i < GB_MAX_CONTEXTS; i++)
		if (contexts[i] == old &&
		    atomic_compare_exchange_strong(&contexts[i], &(CUcontext){ old }, new))
			return true;
	return false;
}

bool gb_context_add(CUcontext ctx)
{
	return replace(NULL, ctx);
}

void gb_context_remove(CUcontext ctx)
{
	replace(ctx, NULL);
}

bool gb_context_is_listed(CUcontext ctx)
{
	return ctx && replace(ctx, ctx);
}

CUcontext gb_context_at(size_t index)
{
	return contexts[index];
}
