/* The ways in which a program finds functions. This one is not linked to the driver. */
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "scenarios/card.h"

#define OLD_RUNTIME 11080
#define NEW_RUNTIME 12020

static void *driver;

static void *exported(const char *symbol)
{
	void *fn = dlsym(driver, symbol);

	CHECK(fn && !dlerror());
	return fn;
}

#define EXPORTED(symbol) ((typeof(&(symbol)))exported(#symbol))

static void *resolve_v2(typeof(cuGetProcAddress_v2) *resolver, const char *name, int version,
			cuuint64_t flags)
{
	CUdriverProcAddressQueryResult status;
	void *fn;

	CU(resolver(name, &fn, version, flags, &status));
	CHECK(fn && status == CU_GET_PROC_ADDRESS_SUCCESS);
	return fn;
}

static void *resolve_v1(typeof(cuGetProcAddress) *resolver, const char *name)
{
	void *fn;

	CU(resolver(name, &fn, OLD_RUNTIME, 0));
	return fn;
}

static void *find_alloc(const char *route)
{
	typeof(cuGetProcAddress_v2) *v2 = EXPORTED(cuGetProcAddress_v2);

	if (!strcmp(route, "handle"))
		return exported("cuMemAlloc_v2");
	if (!strcmp(route, "default"))
		return dlsym(RTLD_DEFAULT, "cuMemAlloc_v2");
	if (!strcmp(route, "resolver"))
		return resolve_v2(v2, "cuMemAlloc", NEW_RUNTIME, 0);
	if (!strcmp(route, "old_resolver"))
		return resolve_v1(EXPORTED(cuGetProcAddress), "cuMemAlloc");
	if (!strcmp(route, "resolved_resolver"))
		return resolve_v2(resolve_v2(v2, "cuGetProcAddress", NEW_RUNTIME, 0), "cuMemAlloc",
				  NEW_RUNTIME, CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM);
	if (!strcmp(route, "resolved_old_resolver"))
		return resolve_v1(resolve_v2(v2, "cuGetProcAddress", OLD_RUNTIME, 0), "cuMemAlloc");
	FAIL("there is no route called %s", route);
}

static void load_driver(int scope)
{
	driver = dlopen("libcuda.so.1", RTLD_NOW | scope);
	CHECK(driver);
}

/* Allocates more than the VRAM. The summary shows whether the shim saw it. */
static void allocate_by(void)
{
	typeof(cuMemAlloc_v2) *alloc;
	CUdeviceptr addr;
	CUcontext ctx;

	load_driver(strcmp(case_arg(0), "default") ? RTLD_LOCAL : RTLD_GLOBAL);
	alloc = find_alloc(case_arg(0));
	CHECK(alloc);
	CU(EXPORTED(cuInit)(0));
	CU(EXPORTED(cuDevicePrimaryCtxRetain)(&ctx, 0));
	CU(EXPORTED(cuCtxSetCurrent)(ctx));
	CU(alloc(&addr, BIG));
	CU(EXPORTED(cuMemsetD8_v2)(addr, 1, BIG));
	CU(EXPORTED(cuCtxSynchronize)());
}

static const char *file_of(const void *fn)
{
	Dl_info info;

	if (!fn)
		return "nothing";
	CHECK(dladdr(fn, &info));
	return basename(info.dli_fname);
}

static bool is_the_drivers(const void *fn)
{
	return !strncmp(file_of(fn), "libcuda.so", strlen("libcuda.so"));
}

static void variants(void)
{
	cuuint64_t per_thread = CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM;
	CUdriverProcAddressQueryResult status;
	typeof(cuGetProcAddress_v2) *v2;
	void *fn;

	load_driver(RTLD_LOCAL);
	v2 = EXPORTED(cuGetProcAddress_v2);
	CHECK(!is_the_drivers(v2));
	CHECK(resolve_v2(v2, "cuLaunchKernel", NEW_RUNTIME, 0) == exported("cuLaunchKernel"));
	CHECK(resolve_v2(v2, "cuLaunchKernel", NEW_RUNTIME, per_thread) ==
	      exported("cuLaunchKernel_ptsz"));
	CHECK(resolve_v2(v2, "cuMemcpyHtoD", NEW_RUNTIME, per_thread) ==
	      exported("cuMemcpyHtoD_v2_ptds"));
	CHECK(!is_the_drivers(exported("cuLaunchKernel_ptsz")));

	/* Another ABI under a hooked name, and names that are not hooked. */
	CHECK(is_the_drivers(resolve_v2(v2, "cuDeviceTotalMem", 2000, 0)));
	CHECK(is_the_drivers(exported("cuDeviceTotalMem")));
	CHECK(is_the_drivers(resolve_v2(v2, "cuCtxSynchronize", NEW_RUNTIME, 0)));

	CU(v2("cuNoSuchCall", &fn, NEW_RUNTIME, 0, &status));
	CHECK(!fn && status == CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND);
	CU(v2("cuMemCreate", &fn, 9000, 0, &status));
	CHECK(!fn && status == CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT);
	CHECK(v2("cuMemAlloc", &fn, 99000, 0, &status));
}

static void show(const char *how, const char *name, const void *fn)
{
	const char *error = dlerror();

	printf("%s %s: %s (%s)\n", how, name, file_of(fn), error ? error : "no error");
}

/* Prints where look-ups lead, to compare with and without the shim. Takes the neighbour's path. */
static void other_names(void)
{
	static const char *const names[] = { "getpid", "cuserid", "cuNoSuchCall", "no_such_name",
					     "neighbour_lookup" };
	void *neighbour = dlopen(case_arg(0), RTLD_NOW | RTLD_LOCAL);
	void *libc = dlopen("libc.so.6", RTLD_NOW);
	void *(*from_neighbour)(void *, const char *);

	CHECK(neighbour && libc);
	from_neighbour = dlsym(neighbour, "neighbour_lookup");
	CHECK(from_neighbour);
	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		show("default", names[i], dlsym(RTLD_DEFAULT, names[i]));
		show("next", names[i], dlsym(RTLD_NEXT, names[i]));
		show("libc", names[i], dlsym(libc, names[i]));
		show("neighbour", names[i], dlsym(neighbour, names[i]));
		show("default in neighbour", names[i], from_neighbour(RTLD_DEFAULT, names[i]));
		show("next in neighbour", names[i], from_neighbour(RTLD_NEXT, names[i]));
	}
	show("libc", "cuMemAlloc_v2", dlsym(libc, "cuMemAlloc_v2"));
}

static void no_cuda(void)
{
	typeof(cuMemAlloc_v2) *alloc = dlsym(RTLD_DEFAULT, "cuMemAlloc_v2");
	CUdeviceptr addr;

	/* A program that probes for CUDA this way meets the shim's export. */
	CHECK(alloc);
	CHECK_EQ(alloc(&addr, MiB), CUDA_ERROR_NOT_INITIALIZED);
	CHECK(!dlerror());
	CHECK(!dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD));
}

/* Has the library allocate if it can, and prints the result. */
static void allocate_through(void *plugin)
{
	CUresult (*allocate)(void);

	CHECK(plugin);
	allocate = dlsym(plugin, "plugin_allocate");
	if (allocate)
		printf("%d\n", allocate());
}

/* Takes a library and dlopen's flags. */
static void through_a_plugin(void)
{
	allocate_through(dlopen(case_arg(0), (int)case_number(1)));
}

static void through_a_namespace(void)
{
	allocate_through(dlmopen(LM_ID_NEWLM, case_arg(0), RTLD_NOW));
}

static const struct test_case cases[] = {
	CASE(allocate_by), CASE(variants),	   CASE(other_names),
	CASE(no_cuda),	   CASE(through_a_plugin), CASE(through_a_namespace),
};

TEST_MAIN(cases)
