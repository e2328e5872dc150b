/*
 * libgreenboost.so. The shim's library does the work, but exports dlsym and the driver's names,
 * which a program that merely links to the API must not get. So this loads it privately, unless
 * the process has a copy already: then there is still one allocator and one budget.
 */
#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "api/table.h"
#include "base/util.h"

#define SHIM "libgreenboost_cuda.so"

static _Thread_local struct gb_api_error error;

/* As it was when the library was loaded: the program may have changed directory since. */
static bool own_directory(char directory[PATH_MAX])
{
	Dl_info self;
	void *handle;
	bool found;

	if (!dladdr((void *)own_directory, &self))
		return false;
	handle = dlopen(self.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
	found = handle && !dlinfo(handle, RTLD_DI_ORIGIN, directory);
	if (handle)
		dlclose(handle);
	return found;
}

/* Asked for by its soname, the loader gives the first copy that it loaded, from whatever path. */
static void *open_shim(void)
{
	char path[PATH_MAX + sizeof("/" SHIM)];
	void *shim = dlopen(SHIM, RTLD_NOW | RTLD_NOLOAD);

	if (shim || !own_directory(path))
		return shim;
	memcpy(path + strlen(path), "/" SHIM, sizeof("/" SHIM));
	if (!dlopen(path, RTLD_NOW | RTLD_LOCAL))
		return NULL;
	/* Another copy of this library may have got there first. */
	return dlopen(SHIM, RTLD_NOW | RTLD_NOLOAD);
}

/* Takes no lock, so a constructor may call it. Threads that race find the same table. */
static const struct gb_api *find_api(void)
{
	static const struct gb_api *_Atomic known;
	const struct gb_api *api = known;
	const char *problem;
	void *shim;

	if (api)
		return api;
	shim = open_shim();
	api = shim ? dlsym(shim, GB_API_SYMBOL) : NULL;
	problem = dlerror();
	if (api && api->size >= sizeof(*api)) {
		known = api;
		return api;
	}
	if (shim)
		problem = "the process has loaded an older release of it";
	snprintf(error.text, sizeof(error.text), "cannot use " SHIM ": %s",
		 problem ? problem : "it was not found");
	return NULL;
}

GB_EXPORT int greenboost_alloc(const struct greenboost_buffer **buffer, int device,
			       enum greenboost_tier tier, size_t size, unsigned int flags)
{
	const struct gb_api *api = find_api();

	return api ? api->alloc(buffer, device, tier, size, flags, &error) : -ELIBACC;
}

GB_EXPORT int greenboost_free(const struct greenboost_buffer *buffer)
{
	const struct gb_api *api;

	if (!buffer)
		return 0;
	api = find_api();
	return api ? api->free(buffer, &error) : -ELIBACC;
}

GB_EXPORT int greenboost_set_role(enum greenboost_role role)
{
	const struct gb_api *api = find_api();

	return api ? api->set_role(role, &error) : -ELIBACC;
}

GB_EXPORT int greenboost_get_stats(struct greenboost_stats *stats, size_t size)
{
	const struct gb_api *api = find_api();

	return api ? api->get_stats(stats, size, &error) : -ELIBACC;
}

GB_EXPORT const char *greenboost_last_error(void)
{
	return error.text;
}
