/*
 * Pointer queries. As on the real driver, they give a reserved range away: its RAM part is host
 * memory, it has no context, and cuMemGetAddressRange sees only one mapping of it.
 */
#include <string.h>

#include "sim/memory.h"

/* What cuPointerGetAttributes gives as the device of an address that it does not know. */
#define NO_DEVICE (-2)

CUresult cuMemGetAddressRange_v2(CUdeviceptr *base, size_t *size, CUdeviceptr addr)
{
	SIM_ENTER(SIM_CONTEXT);
	struct sim_span *span = sim_span_find(addr, 1);

	if (!span)
		return CUDA_ERROR_NOT_FOUND;
	/* For RAM it answers with the CPU's address, and a host-located handle has none. */
	if (base)
		*base = span->handle && span->device == SIM_HOST ? 0 : span->range.start;
	if (size)
		*size = span->range.size;
	return CUDA_SUCCESS;
}

struct description {
	CUcontext ctx;
	CUdeviceptr device_pointer, host_pointer;
	struct gb_range range;
	uint64_t id;
	int type, ordinal, managed;
};

static struct description describe(CUdeviceptr addr)
{
	struct sim_span *span = sim_span_find(addr, 1);

	if (!span)
		return (struct description){ .ordinal = NO_DEVICE };
	return (struct description){
		.ctx = span->ctx,
		.device_pointer = addr,
		.host_pointer = span->device == SIM_HOST ? addr : 0,
		.range = span->handle ? *sim_reservation_of(addr) : span->range,
		.id = span->id,
		.managed = span->kind == SIM_SPAN_MANAGED,
		.type = span->device == SIM_HOST ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE,
		.ordinal = span->device == SIM_HOST ? 0 : span->device,
	};
}

#define FIELD(name) offsetof(struct description, name), sizeof(((struct description *)0)->name)

static CUresult answer(void *data, CUpointer_attribute attr, const struct description *about)
{
	static const struct {
		CUpointer_attribute attr;
		size_t offset, size;
	} fields[] = {
		{ CU_POINTER_ATTRIBUTE_CONTEXT, offsetof(struct description, ctx), sizeof(void *) },
		{ CU_POINTER_ATTRIBUTE_MEMORY_TYPE, FIELD(type) },
		{ CU_POINTER_ATTRIBUTE_DEVICE_POINTER, FIELD(device_pointer) },
		{ CU_POINTER_ATTRIBUTE_HOST_POINTER, FIELD(host_pointer) },
		{ CU_POINTER_ATTRIBUTE_BUFFER_ID, FIELD(id) },
		{ CU_POINTER_ATTRIBUTE_IS_MANAGED, FIELD(managed) },
		{ CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, FIELD(ordinal) },
		{ CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, FIELD(range.start) },
		{ CU_POINTER_ATTRIBUTE_RANGE_SIZE, FIELD(range.size) },
	};

	for (size_t i = 0; data && i < ARRAY_SIZE(fields); i++) {
		if (fields[i].attr == attr) {
			memcpy(data, (const char *)about + fields[i].offset, fields[i].size);
			return CUDA_SUCCESS;
		}
	}
	return CUDA_ERROR_INVALID_VALUE;
}

CUresult cuPointerGetAttribute(void *data, CUpointer_attribute attr, CUdeviceptr addr)
{
	SIM_ENTER(0);
	struct description about = describe(addr);

	if (!about.type || (attr == CU_POINTER_ATTRIBUTE_HOST_POINTER && !about.host_pointer))
		return CUDA_ERROR_INVALID_VALUE;
	return answer(data, attr, &about);
}

/* Unlike the single form, this answers for any address. */
CUresult cuPointerGetAttributes(unsigned int count, CUpointer_attribute *attrs, void **data,
				CUdeviceptr addr)
{
	SIM_ENTER(0);
	struct description about = describe(addr);
	CUresult err = count && attrs && data ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;

	for (unsigned int i = 0; !err && i < count; i++)
		err = answer(data[i], attrs[i], &about);
	return err;
}
