#include "api/table.h"

#include <errno.h>
#include <string.h>

#include "api/buffer.h"
#include "api/role.h"
#include "api/start.h"
#include "base/stats.h"
#include "budget/accounts.h"
#include "budget/ram.h"

static int get_stats(struct greenboost_stats *stats, size_t size, struct gb_api_error *error)
{
	struct greenboost_stats known;
	bool preloaded = gb_shim_preloaded();
	int err = gb_api_configure(error);

	if (err)
		return err;
	if (!stats || !size || size % sizeof(uint64_t))
		return gb_api_fail(error, EINVAL,
				   "expected a struct greenboost_stats and its size");

	gb_lock(&gb_core_lock);
	known = (struct greenboost_stats){
		.vram_bytes = gb_accounts.vram.now,
		.ram_bytes = gb_accounts.ram.now,
		.peer_bytes = gb_accounts.peer.now,
		.disk_bytes = gb_accounts.disk.now,
		.peak_vram_bytes = gb_accounts.vram.peak,
		.peak_ram_bytes = gb_accounts.ram.peak,
		.peak_peer_bytes = gb_accounts.peer.peak,
		.peak_disk_bytes = gb_accounts.disk.peak,
		.ram_left_bytes = gb_ram_budget_left(),
		.moved_bytes = gb_stats.moved_bytes,
		.refused_allocations = gb_stats.refused,
		.preloaded = preloaded,
	};
	gb_unlock(&gb_core_lock);
	memset(stats, 0, size);
	memcpy(stats, &known, min_size(size, sizeof(known)));
	return 0;
}

GB_EXPORT const struct gb_api greenboost_shim_api = {
	.size = sizeof(struct gb_api),
	.alloc = gb_buffer_alloc,
	.free = gb_buffer_free,
	.set_role = gb_role_set,
	.get_stats = get_stats,
};
