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

#define GREENBOOST_FEATURE_SHRINKER (1ULL << 0) /* free pages go back under memory pressure */
#define GREENBOOST_FEATURE_USER_LIMIT (1ULL << 1) /* a per-user limit is set */

/* All out. */
struct greenboost_version {
	__u32 abi;
	__u32 reserved;
	__u64 features;
};

/*
 * Makes a zeroed dma-buf. Its fd is close-on-exec, and must be mapped MAP_SHARED.
 *
 * EINVAL  @size is 0 or not a multiple of GREENBOOST_PAGE_SIZE, or @flags or @reserved is not 0
 * ENOSPC  the pool has less than @size free
 * EDQUOT  the caller's user would pass the per-user limit
 * EINTR   a fatal signal arrived
 * ENOMEM, EMFILE, ENFILE  as usual
 */
struct greenboost_alloc {
	__u64 size; /* in */
	__u32 flags; /* in */
	__s32 fd; /* out */
	__u64 reserved[2];
};

/* All out, and in bytes but for @buffers. */
struct greenboost_info {
	__u64 size;
	__u64 used;
	__u64 peak;
	__u64 buffers;
	__u64 available; /* the most that the caller could allocate now, the limit included */
	__u64 reserved[3];
};

#define GREENBOOST_IOC_MAGIC 0xB9

#define GREENBOOST_IOC_VERSION _IOR(GREENBOOST_IOC_MAGIC, 0x60, struct greenboost_version)
#define GREENBOOST_IOC_ALLOC _IOWR(GREENBOOST_IOC_MAGIC, 0x61, struct greenboost_alloc)
#define GREENBOOST_IOC_INFO _IOR(GREENBOOST_IOC_MAGIC, 0x62, struct greenboost_info)

#endif
