/* cuGetProcAddress. It needs neither cuInit nor the lock. */
#include <string.h>

#include "base/loader.h"
#include "sim/sim.h"

struct variant {
	const char *name, *symbol;
	int version;
	bool per_thread;
};

#define VARIANT(name, suffix, version, ...) { #name, #name #suffix, version, false },
#define VARIANT_AND_TWIN(name, suffix, version, twin, twin_version, ...) \
	{ #name, #name #suffix, version, false },                        \
		{ #name, #name #suffix #twin, twin_version, true },

static const struct variant variants[] = { GB_ALL_SINGLE_CALLS(VARIANT)
						   GB_ALL_TWIN_CALLS(VARIANT_AND_TWIN) };

int sim_version_of(const char *symbol)
{
	for (size_t i = 0; i < ARRAY_SIZE(variants); i++)
		if (!strcmp(variants[i].symbol, symbol))
			return variants[i].version;
	sim_die("%s is in no table of calls", symbol);
}

static bool is_better(const struct variant *variant, const struct variant *best)
{
	if (!best || variant->per_thread != best->per_thread)
		return !best || variant->per_thread;
	return variant->version > best->version;
}

CUresult cuGetProcAddress_v2(const char *name, void **fn, int version, cuuint64_t flags,
			     CUdriverProcAddressQueryResult *status)
{
	bool per_thread = flags == CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM, too_new = false;
	const struct variant *best = NULL;

	if (!name || !fn || flags > CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM ||
	    version > sim_settings()->driver_version)
		return CUDA_ERROR_INVALID_VALUE;

	for (const struct variant *v = variants; v < variants + ARRAY_SIZE(variants); v++) {
		if (strcmp(v->name, name) != 0 || (v->per_thread && !per_thread))
			continue;
		if (v->version > version)
			too_new |= v->version <= sim_settings()->driver_version;
		else if (is_better(v, best))
			best = v;
	}

	*fn = best ? gb_lookup_near(variants, best->symbol) : NULL;
	if (status && *fn)
		*status = CU_GET_PROC_ADDRESS_SUCCESS;
	else if (status)
		*status = too_new && !best ? CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT :
					     CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
	return CUDA_SUCCESS;
}

/* With no status to report a miss in, this form fails instead. */
CUresult cuGetProcAddress(const char *name, void **fn, int version, cuuint64_t flags)
{
	CUresult err = cuGetProcAddress_v2(name, fn, version, flags, NULL);

	return !err && !*fn ? CUDA_ERROR_NOT_FOUND : err;
}
