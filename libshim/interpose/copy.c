/* Copies and memsets: each passes the gate, and tells the fast path what it wrote. */
#include "accel/accel.h"
#include "accel/early.h"
#include "alloc/slab.h"
#include "balance/preload.h"
#include "budget/accounts.h"
#include "budget/gate.h"
#include "engines/torch_work.h"
#include "interpose/describe.h"
#include "interpose/hooks.h"
#include "memory/disk_transfer.h"
#include "memory/late.h"
#include "memory/upload.h"

/* The driver refuses to write past an allocation's end, but takes a slab for one allocation. */
static CUresult examine(const struct gb_request *request, CUstream stream, bool *helped)
{
	for (size_t i = 0; i < request->count; i++) {
		struct gb_transfer t = gb_request_at(request, i);
		struct gb_range written = gb_transfer_written(&t);

		if (gb_slab_is_overrun(written)) {
			*helped = false;
			return CUDA_ERROR_INVALID_VALUE;
		}
		if (request->direct && !gb_disk_touched(written))
			gb_transfer_note_node(written, stream);
		else if (!*helped)
			*helped = gb_transfer_needs_help(&t, stream);
	}
	return CUDA_SUCCESS;
}

static CUresult run(const struct gb_request *request, CUstream stream, bool blocking)
{
	CUresult err =
		request->direct ? gb_disk_refuse("a stream's write of a value") : CUDA_SUCCESS;

	for (size_t i = 0; !err && i < request->count; i++) {
		struct gb_transfer t = gb_request_at(request, i);

		err = gb_transfer_run(&t, stream, blocking);
	}
	return err;
}

static void report(const struct gb_request *request, CUstream stream)
{
	if (request->opaque)
		gb_accel_written((struct gb_range){ 0, SIZE_MAX }, stream);
	for (size_t i = 0; i < request->count; i++) {
		struct gb_transfer t = gb_request_at(request, i);

		gb_accel_written(gb_transfer_written(&t), stream);
		gb_uploaded(&t);
	}
}

/* Anything but a single copy or memset is left to be a barrier. */
static bool announce(const struct gb_request *request, CUstream stream)
{
	struct gb_transfer t;

	if (!gb_paging_is_on() || request->count != 1 || request->opaque)
		return false;
	t = gb_request_at(request, 0);
	gb_announce_copy(gb_transfer_written(&t), t.src.addr, stream);
	return true;
}

static CUresult copy_part(const struct gb_transfer *part, CUstream stream, bool blocking)
{
	struct gb_request request = { .count = 1, .single = *part };
	CUresult err;

	gb_gate_enter();
	err = run(&request, stream, blocking);
	report(&request, stream);
	gb_gate_leave();
	gb_paging_submitted(false);
	return err;
}

/* While a model is loading. True if that ends the call with @err: it was put off, or has failed. */
static bool beside_load(const struct gb_request *request, CUstream stream, bool blocking,
			CUresult *err)
{
	*err = request->opaque ? gb_await_weights(NULL, NULL) : CUDA_SUCCESS;
	for (size_t i = 0; !*err && i < request->count; i++) {
		struct gb_transfer t = gb_request_at(request, i);

		if (request->count == 1 && gb_upload_put_off(&t, stream, blocking, copy_part, err))
			return true;
		*err = gb_await_transfer(&t);
	}
	return *err;
}

static void before_disk(const struct gb_request *request)
{
	for (size_t i = 0; i < request->count; i++) {
		struct gb_transfer t = gb_request_at(request, i);

		gb_make_room_to_preload(&t);
	}
}

/* What the shim carried out itself may have failed halfway, and is reported even so. */
#define COPY_HOOK(symbol, zero, params, args, stream, blocking, described)                 \
	static CUresult hook_##symbol params                                               \
	{                                                                                  \
		struct gb_request request = described;                                     \
		CUstream named = (stream) ? (stream) : (zero);                             \
		bool announced, helped = false;                                            \
		CUresult err;                                                              \
                                                                                           \
		if (gb_any_late() && beside_load(&request, named, blocking, &err))         \
			return err;                                                        \
		announced = announce(&request, named);                                     \
		if (gb_accounts.disk.now)                                                  \
			before_disk(&request);                                             \
		gb_gate_enter();                                                           \
		err = examine(&request, named, &helped);                                   \
		if (!err)                                                                  \
			err = helped ? run(&request, named, blocking) : gb_cu.symbol args; \
		if (!err || helped)                                                        \
			report(&request, named);                                           \
		gb_gate_leave();                                                           \
		gb_paging_submitted(announced);                                            \
		return err;                                                                \
	}                                                                                  \
	GB_DEFINE_EXPORT(symbol, params, args, hook_##symbol args)

#define COPY_HOOKS(name, suffix, version, twin, twin_version, params, args, ...) \
	COPY_HOOK(name##suffix, CU_STREAM_LEGACY, params, args, __VA_ARGS__)     \
	COPY_HOOK(name##suffix##twin, CU_STREAM_PER_THREAD, params, args, __VA_ARGS__)

GB_COPY_CALLS(COPY_HOOKS)
