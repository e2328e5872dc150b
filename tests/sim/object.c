/* The simulator's own heap, and the lists of live objects. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "sim/sim.h"

size_t sim_live;

static struct sim_object *objects[SIM_OBJECT_KINDS];

void sim_die(const char *fmt, ...)
{
	va_list args;

	fputs("simulated driver: ", stderr);
	va_start(args, fmt);
	vfprintf(stderr, fmt, args);
	va_end(args);
	fputc('\n', stderr);
	abort();
}

void *sim_resize(void *old, size_t size)
{
	void *memory = realloc(old, max_size(size, 1));

	if (!memory)
		sim_die("the host is out of memory");
	return memory;
}

void *sim_zalloc(size_t size)
{
	return memset(sim_resize(NULL, size), 0, size);
}

void *sim_duplicate(const void *data, size_t size)
{
	return data ? memcpy(sim_resize(NULL, size), data, size) : NULL;
}

void *sim_object_new(enum sim_kind kind, size_t size, bool counted)
{
	struct sim_object *object = sim_zalloc(size);

	*object = (struct sim_object){ objects[kind], kind, counted };
	objects[kind] = object;
	sim_live += counted;
	return object;
}

void sim_object_free(void *handle)
{
	struct sim_object *object = handle, **link = &objects[object->kind];

	while (*link != object)
		link = &(*link)->next;
	*link = object->next;
	sim_live -= object->counted;
	free(object);
}

void *sim_object_find(enum sim_kind kind, const void *handle)
{
	struct sim_object *object = objects[kind];

	while (object && object != handle)
		object = object->next;
	return object;
}

void *sim_object_first(enum sim_kind kind)
{
	return objects[kind];
}

void *sim_object_next(const void *object)
{
	return object ? ((const struct sim_object *)object)->next : NULL;
}
