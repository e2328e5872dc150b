#include "engines/ggml/tables.h"

#include <string.h>

#define NAME "CUDA"
/* Far more than any table has, and than the version of the interface will reach. */
#define MAX_ENTRIES 48
#define MAX_VERSION 64
/* From a registration to its first device: a context, a vector in that, and the vector's items. */
#define HOPS 2
#define WORDS_A_HOP 4

/* A device's table has been this since 2024. The empty entry would wrap the host's memory. */
#define DEVICE_SHAPE "FFFFFFFF-"
#define FULL_DEVICE_SHAPE "FFFFFFFFFFFFFFF"
#define DEVICE_START 5
#define DEVICE_TYPE 6
/* The entry that computes follows four for plans, which no GPU's backend has, and its copies. */
#define BACKEND_START "FFFF"
#define BEFORE_COMPUTE "----F"

struct registration {
	int version;
	const char *(*name)(void *registration);
	size_t (*count)(void *registration);
	void **(*device)(void *registration, size_t index);
};

/* An F for each function of a table, and a hyphen for each empty entry. */
struct shape {
	char of[MAX_ENTRIES + 1];
};

/* Each table is followed by a pointer to its @owner. The shape is empty if this one is not. */
static struct shape shape_of(const struct gb_image *image, uintptr_t table, uintptr_t owner)
{
	uintptr_t words[MAX_ENTRIES];
	struct shape shape = { "" };

	gb_peek(words, table, sizeof(words));
	for (size_t i = 0; i < MAX_ENTRIES; i++) {
		if (words[i] == owner)
			return shape;
		if (words[i] && !gb_image_is_code(image, words[i]))
			break;
		shape.of[i] = words[i] ? 'F' : '-';
	}
	return (struct shape){ "" };
}

static bool is_device(const struct gb_image *image, uintptr_t addr, uintptr_t registration)
{
	return starts_with(shape_of(image, addr, registration).of, "FFFF");
}

/* NOLINTNEXTLINE(misc-no-recursion): it goes no deeper than @hops. */
static bool leads_to_device(const struct gb_image *image, uintptr_t addr, uintptr_t registration,
			    int hops)
{
	uintptr_t words[WORDS_A_HOP];

	if (!addr || addr % sizeof(addr) || gb_image_is_code(image, addr))
		return false;
	if (is_device(image, addr, registration))
		return true;
	gb_peek(words, addr, sizeof(words));
	for (size_t i = 0; hops && i < WORDS_A_HOP; i++)
		if (leads_to_device(image, words[i], registration, hops - 1))
			return true;
	return false;
}

/* The first entry of every table gives a name. Those of devices and types go on with a number. */
static bool is_named_cuda(void *function, void *object)
{
	const char *(*name)(void *) = function;
	char start[sizeof(NAME)] = "";

	gb_peek(start, (uintptr_t)name(object), strlen(NAME));
	return !strcmp(start, NAME);
}

/* Nothing is called until a device has been found that points back at these very words. */
static bool is_registration(const struct gb_image *image, const uintptr_t *words, uintptr_t addr)
{
	size_t first_unknown = sizeof(struct registration) / sizeof(*words);

	if ((int)words[0] < 1 || (int)words[0] > MAX_VERSION)
		return false;
	for (size_t i = 1; i < first_unknown; i++)
		if (!gb_image_is_code(image, words[i]))
			return false;
	for (size_t i = first_unknown; i < GB_IMAGE_WINDOW; i++)
		if (leads_to_device(image, words[i], addr, HOPS))
			return is_named_cuda((void *)words[1], (void *)addr);
	return false;
}

void *gb_ggml_find_registration(const struct gb_image *image)
{
	return (void *)gb_image_search(image, GB_VARIABLES, is_registration);
}

/*
 * CUDA's type has four functions. It gives its name, allocates, gives its alignment, has no largest
 * size, and gives a tensor's size. With a fifth, tensors might be placed in some other way.
 */
static bool read_type(struct shape shape, struct gb_ggml_tables *tables)
{
	const char *rest;

	if (!starts_with(shape.of, "FF"))
		return false;
	rest = shape.of + 2 + strspn(shape.of + 2, "-");
	tables->allocate = 1;
	tables->alignment = (int)(rest - shape.of);
	tables->size = tables->alignment + 2;
	return starts_with(rest, "F-F") && !strchr(rest + strlen("F-F"), 'F');
}

static void **type_of(const struct gb_image *image, void **device, void *registration,
		      struct gb_ggml_tables *tables)
{
	struct shape shape = shape_of(image, (uintptr_t)device, (uintptr_t)registration);
	size_t alignment;
	void **type;

	if ((!starts_with(shape.of, DEVICE_SHAPE) && strcmp(shape.of, FULL_DEVICE_SHAPE) != 0) ||
	    !is_named_cuda(device[0], device))
		return NULL;
	type = ((void **(*)(void *))device[DEVICE_TYPE])(device);
	if (!read_type(shape_of(image, (uintptr_t)type, (uintptr_t)device), tables) ||
	    !is_named_cuda(type[0], type))
		return NULL;
	alignment = ((size_t(*)(void *))type[tables->alignment])(type);
	return __builtin_popcountll(alignment) == 1 && alignment <= GB_HUGE_PAGE ? type : NULL;
}

bool gb_ggml_read_tables(const struct gb_image *image, void *registration,
			 struct gb_ggml_tables *tables)
{
	const struct registration *ask = registration;

	*tables =
		(struct gb_ggml_tables){ .count = ask->count(registration), .start = DEVICE_START };
	if (!tables->count || tables->count > GB_MAX_DEVICES)
		return false;
	for (size_t i = 0; i < tables->count; i++) {
		tables->devices[i] = ask->device(registration, i);
		tables->types[i] = type_of(image, tables->devices[i], registration, tables);
		if (!tables->types[i])
			return false;
	}
	return true;
}

/* A backend has its GUID before its table. */
int gb_ggml_compute_entry(const struct gb_image *image, void *const *backend, const void *device)
{
	struct shape shape = shape_of(image, (uintptr_t)(backend + 1), (uintptr_t)device);
	const char *plans = strstr(shape.of, BEFORE_COMPUTE);

	if (!starts_with(shape.of, BACKEND_START) || !plans || strstr(plans + 1, BEFORE_COMPUTE))
		return -1;
	return (int)(plans - shape.of + strlen(BEFORE_COMPUTE));
}

/* Its table starts with the entries that free it, give its base, and announce a tensor. */
int gb_ggml_type_entry(const struct gb_image *image, const void *buffer, const void *type)
{
	struct shape shape = shape_of(image, (uintptr_t)buffer, (uintptr_t)type);

	return starts_with(shape.of, "FFF") ? (int)strlen(shape.of) : -1;
}
