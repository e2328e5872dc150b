#include "status/publish.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/retry.h"
#include "base/shim.h"
#include "base/size.h"
#include "base/stats.h"
#include "budget/accounts.h"
#include "budget/backends.h"
#include "host/hostmem.h"
#include "host/ledger.h"
#include "host/oom.h"
#include "host/record.h"
#include "policy/backoff.h"
#include "policy/link.h"
#include "status/progress.h"

/* NULL before the first allocation, and for as long as it cannot be made. */
static struct gb_record *_Atomic record;
static struct gb_retry record_retry;
static atomic_bool finished;

static size_t told[GB_MAX_DEVICES];
static size_t link_rate;
static bool short_of_ram;
static struct gb_link_load link_load;

/* The request in hand, or 0, and the VRAM that was held when it came. */
static uint64_t in_hand;
static size_t vram_before;

static const char *ledger(void)
{
	return gb_ledger_path(&gb_options);
}

size_t gb_movable_vram(const struct gb_device *dev)
{
	if (LIST_EMPTY(&dev->regions) || dev->integrated)
		return 0;
	return sub_floor(dev->vram + dev->idle, dev->native);
}

/* ggml's staged matrices are missing, and so is what a graph reads in place. */
static size_t link_bytes(const struct gb_gpu_counters *gpu)
{
	size_t copied = sub_floor(gb_stats.moved_bytes, gb_stats.uncopied_bytes);

	return gpu->fetched_bytes + gpu->gathered_bytes + copied + gb_stats.written_ahead_bytes +
	       gb_stats.streamed_bytes + gb_stats.in_place_bytes;
}

static const char *why_nothing_spills(void)
{
	const char *aside = gb_stats.aside;

	if (gb_has_spilled())
		return "";
	if (gb_stats.refused)
		return "an allocation was refused, because VRAM and RAM together had no room for it";
	if (aside)
		return aside;
	if (gb_options.report == GB_REPORT_REAL)
		return "it was told the card's real size, so what does not fit is its own to offload";
	return "it fits in VRAM";
}

static void set_text(char *field, size_t size, const char *text)
{
	if (strncmp(field, text, size - 1) != 0)
		snprintf(field, size, "%s", text);
}

static void update(struct gb_record *shown)
{
	struct gb_figures *figures = &shown->figures;
	struct gb_gpu_counters gpu = gb_stats_gpu();
	const char *backend = gb_stats.backend;
	size_t movable = 0, total = 0;

	gb_for_each_device(dev) {
		movable += gb_movable_vram(dev);
		total += dev->vram || dev->ram ? told[dev->ordinal] : 0;
	}
	figures->bytes[GB_IN_VRAM] = gb_accounts.vram.now;
	figures->bytes[GB_IN_PEER] = gb_accounts.peer.now;
	figures->bytes[GB_IN_RAM] = gb_accounts.ram.now;
	figures->bytes[GB_IN_DISK] = gb_accounts.disk.now;
	figures->cache = gb_accounts.cache.now;
	figures->movable = movable;
	figures->told = total;
	figures->lookups = gpu.lookups;
	figures->misses = gpu.misses;
	figures->link_bytes = link_bytes(&gpu);
	figures->link_rate = gb_has_spilled() ? link_rate : 0;
	figures->link_bound = gb_link_is_the_limit(&link_load) && gb_has_spilled();
	figures->short_of_ram = short_of_ram && gb_accounts.ram.now;
	set_text(figures->backend, sizeof(figures->backend), backend ? backend : "none");
	set_text(figures->why, sizeof(figures->why), why_nothing_spills());
	shown->load = gb_progress_now();
}

static void create_record(void)
{
	if (gb_options.ledger[0] && gb_ledger_is_foreign(ledger()))
		gb_notice_once("the ledger %s belongs to another user, so only this user's "
			       "processes are counted; to share one, have root make it",
			       ledger());
	record = gb_record_create(ledger());
	if (record)
		return;
	gb_log_limited(1, GB_LOG_INFO,
		       "cannot make a file beside %s: %s; greenboost status and release will not "
		       "reach this process",
		       ledger(), strerror(errno));
	gb_retry_failed(&record_retry);
}

void gb_publish(void)
{
	/* A forked child does not have the mapping. */
	if (gb_devices_inherited)
		return;
	if (!record && !finished &&
	    (gb_accounts.vram.peak || gb_has_spilled() || gb_stats.refused) &&
	    gb_retry_is_due(&record_retry))
		create_record();
	if (record)
		update(record);
	gb_oom_account(gb_accounts.unseen);
}

/* Says, the first time that a device has spilled, how much is where. */
static void announce_spill(const struct gb_device *dev)
{
	const char *problem = gb_ram_pool_problem(dev), *backend = gb_stats.backend;
	char borrowed[64] = "", ram[192] = "", disk[64] = "";
	static bool said;

	gb_ram_announce_fallback(dev);
	if (said || (!dev->ram && !dev->borrowed))
		return;
	said = true;
	if (dev->borrowed)
		snprintf(borrowed, sizeof(borrowed), "%s %s on other GPUs", dev->ram ? "," : " and",
			 GB_SIZE(dev->borrowed));
	if (dev->ram)
		snprintf(ram, sizeof(ram), " and %s in RAM (%s backend%s%s)", GB_SIZE(dev->ram),
			 backend, problem ? "; " : "", problem ? problem : "");
	if (dev->disk)
		snprintf(disk, sizeof(disk), "; %s more is on disk", GB_SIZE(dev->disk));
	gb_log(GB_LOG_NOTICE, "GPU %d is full: %s is in VRAM%s%s%s", dev->ordinal,
	       GB_SIZE(dev->vram), borrowed, ram, disk);
}

void gb_request_ended(const struct gb_device *dev)
{
	gb_ram_end_promise();
	if (dev->ram > dev->fixed_ram || dev->borrowed)
		announce_spill(dev);
	gb_publish();
}

/* logind empties /dev/shm of a user's files when their last session ends. */
static void replace_if_removed(void)
{
	if (!record || in_hand || gb_record_is_listed(record, ledger()))
		return;
	gb_record_drop(atomic_exchange(&record, NULL));
}

/* Once it is short, the reserve has to be whole again before that is over. */
static void check_ram(void)
{
	if (!gb_accounts.ram.now || short_of_ram) {
		short_of_ram = gb_accounts.ram.now && !gb_host_spare("", gb_accounts.unseen);
		return;
	}
	short_of_ram = gb_host_is_short("", gb_accounts.unseen);
	if (short_of_ram)
		gb_log_ratelimited(
			GB_LOG_NOTICE,
			"RAM is running short, and the %s that this process has spilled "
			"cannot be swapped out; close other programs, or restart it with a "
			"smaller --ram, model or context",
			GB_SIZE(gb_accounts.ram.now));
}

/* Only links over which a framework pages have been timed. */
static void check_link(void)
{
	size_t speed = 0;

	gb_for_each_device(dev)
		speed += dev->pages && dev->ram ? dev->ram_speed : 0;
	gb_link_note(&link_load, link_rate, speed);
	if (gb_link_is_the_limit(&link_load))
		gb_notice_once("most of this program's time goes to the link to RAM, which carries "
			       "%s/s for it, because %s does not fit in VRAM; " GB_LINK_ADVICE,
			       GB_SIZE(link_load.rate), GB_SIZE(gb_accounts.ram.now));
}

/* A pause can hold the watcher up, so the time is measured. */
static void each_second(void)
{
	static size_t before;
	static uint64_t then;
	struct gb_gpu_counters gpu = gb_stats_gpu();
	uint64_t now = gb_now(), elapsed = then ? max_size(now - then, GB_SECOND) : GB_SECOND;

	link_rate = sub_floor(link_bytes(&gpu), before) * GB_SECOND / elapsed;
	before = link_bytes(&gpu);
	then = now;
	check_link();
	check_ram();
	replace_if_removed();
	/* Asking also puts this process back in a ledger that was removed. */
	if (gb_accounts.ram.now)
		gb_ram_others();
}

void gb_publish_look(void)
{
	static unsigned int looks;

	if (looks++ % GB_LOOKS_A_SECOND == 0)
		each_second();
	gb_publish();
}

void gb_publish_told(CUdevice ordinal, size_t total)
{
	if (ordinal < 0 || ordinal >= GB_MAX_DEVICES)
		return;
	gb_lock(&gb_core_lock);
	told[ordinal] = total;
	if (record)
		update(record);
	gb_unlock(&gb_core_lock);
}

bool gb_release_take(struct gb_wish *asked)
{
	struct gb_mailbox *box = record ? &record->mailbox : NULL;
	uint64_t number = box ? __atomic_load_n(&box->asked, __ATOMIC_ACQUIRE) : 0;

	if (in_hand || !number || number == box->answered)
		return false;
	in_hand = number;
	vram_before = gb_accounts.vram.now;
	asked->bytes = box->bytes;
	asked->seconds = (unsigned int)min_size(box->seconds, GB_LONGEST_RELEASE);
	return true;
}

void gb_release_answer(void)
{
	if (!in_hand)
		return;
	record->mailbox.given = sub_floor(vram_before, gb_accounts.vram.now);
	__atomic_store_n(&record->mailbox.answered, in_hand, __ATOMIC_RELEASE);
	in_hand = 0;
}

/* Without the lock, which a thread that exit() has interrupted may hold. */
__attribute__((destructor)) static void finish(void)
{
	const struct gb_record *last = record;

	finished = true;
	if (last && !gb_devices_inherited)
		gb_record_unlist(last, ledger());
}
