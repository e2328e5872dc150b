/* The API in the shape of PyTorch's CUDAPluggableAllocator, which frees by address. */
#include <pthread.h>
#include <stdlib.h>

#include "base/rangemap.h"
#include "greenboost.h"

struct segment {
	struct gb_range range;
	const struct greenboost_buffer *buffer;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct gb_rangemap segments;

static void *take(enum greenboost_tier tier, size_t size, int device)
{
	const struct greenboost_buffer *buffer;
	struct segment *segment;
	bool listed = false;

	if (greenboost_alloc(&buffer, device, tier, size, GREENBOOST_GPU_ONLY))
		return NULL;
	segment = malloc(sizeof(*segment));
	if (segment) {
		*segment = (struct segment){ { (uintptr_t)buffer->gpu, size }, buffer };
		pthread_mutex_lock(&lock);
		listed = gb_rangemap_add(&segments, &segment->range);
		pthread_mutex_unlock(&lock);
	}
	if (listed)
		return buffer->gpu;
	free(segment);
	greenboost_free(buffer);
	return NULL;
}

/* PyTorch also passes a stream to these two, and more to the last. */
GB_EXPORT void *gb_python_segment_in_vram(size_t size, int device)
{
	return take(GREENBOOST_VRAM, size, device);
}

GB_EXPORT void *gb_python_segment_in_ram(size_t size, int device)
{
	return take(GREENBOOST_RAM, size, device);
}

GB_EXPORT void gb_python_segment_free(void *addr)
{
	struct segment *segment;
	struct gb_range *range;

	pthread_mutex_lock(&lock);
	range = gb_rangemap_find(&segments, (uintptr_t)addr, 1);
	if (range)
		gb_rangemap_remove(&segments, range);
	pthread_mutex_unlock(&lock);
	if (!range)
		return;
	segment = container_of(range, struct segment, range);
	greenboost_free(segment->buffer);
	free(segment);
}
