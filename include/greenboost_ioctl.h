/* SPDX-License-Identifier: GPL-2.0 WITH Linux-syscall-note */
/*
 * The interface of /dev/greenboost. Any other command gives ENOTTY, and an argument that cannot
 * be read or written gives EFAULT. Reserved fields are zero on output, and must be zero on input.
 */
#ifndef GREENBOOST_IOCTL_H
#define GREENBOOST_IOCTL_H

#include <linux/ioctl.h>
#include <linux/types.h>

#define GREENBOOST_DEVICE "/dev/greenboost"

/* Never changes. Additions are announced as features. */
#define GREENBOOST_ABI 1

/* The pool's unit. */
#define GREENBOOST_PAGE_SIZE (2ULL << 20)

/* Free pages go back to the kernel under memory pressure. */
#define GREENBOOST_FEATURE_SHRINKER (1ULL << 0)
/* A per-user limit is set. */
#define GREENBOOST_FEATURE_USER_LIMIT (1ULL << 1)

/* All out. */
struct greenboost_version {
	__u32 abi;
	__u32 reserved;
	__u64 features;
};

/*
 * Makes a zeroed dma-buf. Its fd is close-on-exec. It must be mapped MAP_SHARED (else EINVAL), and
 * lives until its last fd, mapping and importer are gone. A failed call writes nothing.
 *
 * EINVAL  @size is 0 or not a multiple of GREENBOOST_PAGE_SIZE, or @flags or @reserved is not 0
 * ENOSPC  the pool has less than @size free, even after winning back what its shrinker gave up
 * EDQUOT  the caller's user would pass the per-user limit; this comes before ENOSPC
 * EINTR   a fatal signal arrived
 * ENOMEM, EMFILE, ENFILE  as usual
 */
struct greenboost_alloc {
	__u64 size;  /* in */
	__u32 flags; /* in */
	__s32 fd;    /* out */
	__u64 reserved[2];
};

/* All out, and in bytes but for @buffers. */
struct greenboost_info {
	__u64 size;
	__u64 used; /* by buffers, and by pages that are still pinned after their buffer has gone */
	__u64 peak;
	__u64 buffers;
	__u64 available; /* @size less @used, or less if the caller is nearer to the limit */
	/*
	 * What the caller could allocate beyond @available, because the pool would win back what
	 * its shrinker gave up. This is also part of the system's available RAM: count it once.
	 */
	__u64 regainable;
	__u64 reserved[2];
};

/* The same for 32-bit programs. C++ spells this differently, and is left to trust C. */
#ifndef __cplusplus
_Static_assert(sizeof(struct greenboost_version) == 16, "the ABI is fixed");
_Static_assert(sizeof(struct greenboost_alloc) == 32, "the ABI is fixed");
_Static_assert(sizeof(struct greenboost_info) == 64, "the ABI is fixed");
#endif

#define GREENBOOST_IOC_MAGIC 0xB9

#define GREENBOOST_IOC_VERSION _IOR(GREENBOOST_IOC_MAGIC, 0x60, struct greenboost_version)
#define GREENBOOST_IOC_ALLOC _IOWR(GREENBOOST_IOC_MAGIC, 0x61, struct greenboost_alloc)
#define GREENBOOST_IOC_INFO _IOR(GREENBOOST_IOC_MAGIC, 0x62, struct greenboost_info)

#endif
