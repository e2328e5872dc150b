#include "control.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/swap.h>
#include <unistd.h>

#include "../commands.h"
#include "base/file.h"
#include "base/options.h"
#include "base/size.h"
#include "devices.h"
#include "host/hostmem.h"
#include "server.h"

/* zram is usually given 100. */
#define LEAST_DEFAULT_PRIORITY 1000
/* The server may use a quarter of it at least, and four full sockets take under 1 MiB. */
#define SAFE_RESERVE_KIB 8192
#define SLEEP_UNIT "greenboost-swap-sleep.service"

#define say(...) gb_fail(true, __VA_ARGS__)

/* Whether the pages of the first @count devices have somewhere to go. */
static bool pages_fit(const struct gb_swap_devices *devices, size_t count)
{
	size_t margin = gb_host_meminfo("", "MemTotal:") / 32, used = 0;
	size_t room = sub_floor(gb_host_meminfo("", "MemAvailable:"), margin) + devices->other_room;

	for (size_t i = 0; i < devices->count; i++) {
		if (i < count)
			used += devices->list[i].used;
		else if (devices->list[i].active)
			room += devices->list[i].size - devices->list[i].used;
	}
	return used <= room ||
	       gb_fail(false,
		       "swap stays on: %s would have to leave VRAM, and RAM and other swap "
		       "have room for %s; close some programs",
		       GB_SIZE(used), GB_SIZE(room));
}

/* The least used devices go. Their pages can move to the others, so each step looks afresh. */
static bool shrink_to(size_t count)
{
	struct gb_swap_devices devices;

	while ((devices = gb_swap_list()).count > count)
		if (!pages_fit(&devices, devices.count - count) ||
		    !gb_swap_detach(&devices.list[0]))
			return false;
	if (!devices.count)
		gb_swap_server_stop();
	return true;
}

static int priority_for(const struct gb_swap_wish *wish, const struct gb_swap_devices *devices)
{
	if (wish->priority != GB_SWAP_ANY_PRIORITY)
		return wish->priority;
	return (int)clamp_size((size_t)devices->other_priority + 1, LEAST_DEFAULT_PRIORITY,
			       SWAP_FLAG_PRIO_MASK);
}

static bool attach_missing(const struct gb_swap_wish *wish, const struct gb_swap_devices *devices)
{
	unsigned int attached = 0;

	for (size_t i = 0; i < devices->count; i++) {
		/* One that was turned off by other means is made afresh. */
		if (!devices->list[i].active && !gb_swap_detach(&devices->list[i]))
			return false;
		attached |= (unsigned int)devices->list[i].active << devices->list[i].part;
	}
	if (!attached) {
		gb_swap_server_stop();
		if (!gb_swap_server_start(min_size(wish->size, wish->limit), wish->gpu))
			return false;
	}
	for (int part = 0; part < GB_SWAP_PARTS; part++) {
		if (attached >> part & 1 ||
		    gb_swap_attach(part, priority_for(wish, devices), wish->gpu))
			continue;
		/* A new server holds VRAM for the parts that nobody has asked for yet. */
		if (!attached)
			shrink_to(0);
		return false;
	}
	return true;
}

/* Not to be interrupted: a device that is connected and not yet recorded would be lost track of. */
static bool switch_on(const struct gb_swap_wish *wish)
{
	struct gb_swap_devices devices = gb_swap_list();
	sigset_t interrupts, before;
	bool done;

	if (devices.count && !gb_swap_server_runs())
		return gb_fail(false, "the server has died; run greenboost swap off first");
	sigemptyset(&interrupts);
	sigaddset(&interrupts, SIGHUP);
	sigaddset(&interrupts, SIGINT);
	sigaddset(&interrupts, SIGTERM);
	sigprocmask(SIG_BLOCK, &interrupts, &before);
	done = attach_missing(wish, &devices);
	sigprocmask(SIG_SETMASK, &before, NULL);
	return done && say("%s of GPU %zu's VRAM is swap", GB_SIZE(gb_swap_list().size), wish->gpu);
}

static void warn_of_risks(void)
{
	char line[32];

	if (gb_read_line("/proc/sys/vm/min_free_kbytes", 0, line, sizeof(line)) &&
	    strtoull(line, NULL, 10) < SAFE_RESERVE_KIB)
		say("the kernel's reserve of memory is small for this swap: sysctl vm.min_free_kbytes=%d",
		    SAFE_RESERVE_KIB);
	if (!access("/run/systemd/system", F_OK) &&
	    access("/etc/systemd/system/sleep.target.requires/" SLEEP_UNIT, F_OK))
		say("a suspend with this swap on can hang the machine: systemctl enable " SLEEP_UNIT);
}

static bool on_locked(const struct gb_swap_wish *wish)
{
	struct gb_swap_devices devices = gb_swap_list();
	struct gb_swap_wish old = *wish;
	const char *pause;

	gb_swap_read_wish(&old);
	if (devices.count &&
	    (devices.gpu != wish->gpu || old.size != wish->size || old.priority != wish->priority))
		return gb_fail(false,
			       "swap is on with other options; run greenboost swap off first");
	/* After a release and a pause, what was left has been cut into smaller parts. */
	if (old.limit != GB_UNSET && devices.count == GB_SWAP_PARTS && !shrink_to(0))
		return false;
	gb_swap_remove("asleep");
	if (!gb_swap_write_wish(wish))
		return false;
	warn_of_risks();
	pause = gb_swap_pause(wish);
	if (pause)
		return shrink_to(0) && say("swap stays off %s", pause);
	if (switch_on(wish))
		return true;
	if (!gb_swap_list().count)
		gb_swap_remove("wish");
	return false;
}

static bool unlock(bool result)
{
	gb_swap_unlock();
	return result;
}

bool gb_swap_on(const struct gb_swap_wish *wish)
{
	return gb_swap_lock() && unlock(on_locked(wish));
}

bool gb_swap_off(void)
{
	if (!gb_swap_lock())
		return false;
	gb_swap_remove("wish");
	return unlock(shrink_to(0));
}

static bool release_locked(size_t size)
{
	struct gb_swap_devices before = gb_swap_list();
	size_t keep = before.count, left;
	struct gb_swap_wish wish;
	bool done;

	for (size_t freed = 0; keep && freed < size; keep--)
		freed += before.list[keep - 1].size;
	done = shrink_to(keep);
	left = gb_swap_list().size;
	if (left == before.size)
		return done && say("no VRAM was in use as swap");

	/* So that waking from a suspend does not take it again. */
	if (left && gb_swap_read_wish(&wish)) {
		wish.limit = left;
		done &= gb_swap_write_wish(&wish);
	} else {
		gb_swap_remove("wish");
	}
	say("%s of GPU %zu's VRAM is no longer swap; greenboost swap on takes it again",
	    GB_SIZE(before.size - left), before.gpu);
	return done;
}

bool gb_swap_release(size_t size)
{
	return gb_swap_lock() && unlock(release_locked(size));
}

static bool follow_locked(enum gb_swap_event event)
{
	struct gb_swap_wish wish;

	if (event == GB_SWAP_SLEEP)
		return gb_swap_write("asleep", NULL, 0) && shrink_to(0);
	if (event == GB_SWAP_WAKE)
		gb_swap_remove("asleep");
	if (!gb_swap_read_wish(&wish))
		return true;
	if (gb_swap_pause(&wish))
		return shrink_to(0);
	return (wish.limit != GB_UNSET && gb_swap_list().count) || switch_on(&wish);
}

bool gb_swap_follow(enum gb_swap_event event)
{
	return gb_swap_lock() && unlock(follow_locked(event));
}

/* A GPU that is named by its UUID may be any. */
static bool is_visible(size_t gpu)
{
	const char *at = getenv("CUDA_VISIBLE_DEVICES");
	char *end;

	if (!at || strchr(at, 'G'))
		return true;
	for (; *at; at = end + strspn(end, ", ")) {
		long listed = strtol(at, &end, 10);

		if (end == at || listed < 0)
			break;
		if ((size_t)listed == gpu)
			return true;
	}
	return false;
}

void gb_swap_make_way(void)
{
	struct gb_swap_devices devices = gb_swap_list();

	if (!devices.count || !is_visible(devices.gpu))
		return;
	if (geteuid())
		say("%s of GPU %zu's VRAM is in use as swap; sudo greenboost swap release gives it back",
		    GB_SIZE(devices.size), devices.gpu);
	else
		gb_swap_release(GB_UNSET);
}
