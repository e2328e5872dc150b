/*
 * RAM as a cache of a region's store. It makes no driver call, so that it can run in a stream's
 * host function, and it locks for itself. A read that fails ends the process.
 */
#ifndef GB_PAGER_H
#define GB_PAGER_H

#include "base/options.h"
#include "base/rangemap.h"
#include "disk/paging.h"

struct gb_pager;

/* The pager's memory starts with this much for a region of @size, and its pages follow. */
size_t gb_pager_table_size(size_t size);

/*
 * For the region at @base, with nothing on disk and no memory yet. Or NULL, and @error says why.
 * @dir is as for gb_store_open().
 */
struct gb_pager *gb_pager_new(const char *dir, uint64_t base, size_t size,
			      char error[GB_ERROR_MAX]);
void gb_pager_free(struct gb_pager *pager);

/* Puts whole pages on disk, before the pager has memory. Returns 0 or an errno. */
int gb_pager_take(struct gb_pager *pager, size_t offset, size_t size);
/* As gb_store_expect(). */
int gb_pager_expect(struct gb_pager *pager, struct gb_range tensor, int fd, size_t at);
/* They have memory at their own address from now on. */
void gb_pager_give_up(struct gb_pager *pager, size_t offset, size_t size);

/*
 * Has it use @size bytes at @memory, which starts as zeros, never moves, and has the same address
 * on the GPU. No kernel is reading it.
 */
void gb_pager_set_memory(struct gb_pager *pager, void *memory, size_t size);

/* These four are constant between such calls. For the receipt, see gb_pager_take_back(). */
struct gb_paging gb_pager_paging(const struct gb_pager *pager);
u64 *gb_pager_receipt(const struct gb_pager *pager);
size_t gb_pager_capacity(const struct gb_pager *pager);
size_t gb_pager_shortfall(const struct gb_pager *pager); /* of that, for all that is on disk */

/* How much more memory it would take to keep a write of @size. After a request it keeps none. */
size_t gb_pager_lacks(struct gb_pager *pager, size_t size);

/*
 * For bytes that are on disk. The second returns 0 or an errno. Until the first request, what is
 * written stays in RAM too, as far as there is room.
 */
void gb_pager_read(struct gb_pager *pager, size_t offset, void *data, size_t size);
int gb_pager_write(struct gb_pager *pager, size_t offset, const void *data, size_t size);

/* For when weights have been lost, and there is no call that could fail. */
__attribute__((noreturn)) void gb_pager_stop_program(const char *why);

/*
 * A request. Its pages stay where they are until the next one begins, so the kernels that read
 * them must have ended by then. The pager is locked from its beginning to its end.
 */
void gb_pager_begin(struct gb_pager *pager);

/*
 * Adds those of these bytes that are on disk. Unless it is to @keep them, they are the first to be
 * evicted, so that a scan does not flush the cache. What finds no room is left out. Returns how
 * much has to be read.
 */
size_t gb_pager_want(struct gb_pager *pager, size_t offset, size_t size, bool keep);

/* Starts to read. What is wanted after this is only read ahead, so that the disk never waits. */
void gb_pager_fetch(struct gb_pager *pager);

/*
 * After gb_pager_fetch(), for bytes that a later request is likely to want, the likeliest first.
 * Only as much is read as the disk can finish before the next request, and this returns false
 * if that leaves some out.
 */
bool gb_pager_guess(struct gb_pager *pager, size_t offset, size_t size);

/* Whether the next page would get a frame that is free, or whose bytes VRAM has. */
bool gb_pager_has_room(const struct gb_pager *pager);

/*
 * These bytes, which were wanted, are going into VRAM's cache, so they are the first to be evicted.
 */
void gb_pager_hand_over(struct gb_pager *pager, size_t offset, size_t size);

/*
 * After gb_pager_fetch(), for bytes that VRAM's cache is evicting. If this returns true, the
 * request's kernel copies each whole page of them to where the table says, and sets the receipt.
 * Without the receipt, the next request drops those pages.
 */
bool gb_pager_take_back(struct gb_pager *pager, size_t offset, size_t size);

/* Returns when all that was wanted before that is in RAM. */
void gb_pager_end(struct gb_pager *pager);

#endif
