#include "cuda/nvml.h"

#include <dlfcn.h>

#include "base/loader.h"

#define BIND(name, params) nvml->name = gb_lookup(handle, #name);

/* Not kept: programs load and unload NVML around a query, and ask seldom. */
bool gb_nvml_bind(struct gb_nvml *nvml)
{
	void *handle = dlopen("libnvidia-ml.so.1", RTLD_LAZY | RTLD_NOLOAD);

	if (!handle) {
		dlerror();
		return false;
	}
	GB_NVML_CALLS(BIND)
	dlclose(handle);
	return true;
}

int gb_nvml_driver_version(void)
{
	struct gb_nvml nvml;
	int version;

	if (!gb_nvml_bind(&nvml) || !nvml.nvmlSystemGetCudaDriverVersion ||
	    nvml.nvmlSystemGetCudaDriverVersion(&version))
		return 0;
	return version;
}
