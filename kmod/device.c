// SPDX-License-Identifier: GPL-2.0
/* /dev/greenboost. An open file has no state, and buffers do not depend on it. */
#include "greenboost.h"

#include <linux/dma-buf.h>
#include <linux/file.h>
#include <linux/fs.h>
#include <linux/miscdevice.h>
#include <linux/module.h>
#include <linux/uaccess.h>

static long ioctl_version(struct greenboost_version __user *argument)
{
	struct greenboost_version version = { .abi = GREENBOOST_ABI };

	if (gb_resize_has_shrinker())
		version.features |= GREENBOOST_FEATURE_SHRINKER;
	if (READ_ONCE(gb_user_limit))
		version.features |= GREENBOOST_FEATURE_USER_LIMIT;
	return copy_to_user(argument, &version, sizeof(version)) ? -EFAULT : 0;
}

static long ioctl_info(struct greenboost_info __user *argument)
{
	struct gb_pool_stats stats = gb_pool_stats();
	unsigned long allowance = gb_lease_allowance();
	unsigned long available = min(stats.size - stats.used, allowance);
	struct greenboost_info info = {
		.size = gb_bytes(stats.size),
		.used = gb_bytes(stats.used),
		.peak = gb_bytes(stats.peak),
		.buffers = gb_buffer_count(),
		.available = gb_bytes(available),
		.regainable = gb_bytes(min(gb_resize_regainable(), allowance - available)),
	};

	return copy_to_user(argument, &info, sizeof(info)) ? -EFAULT : 0;
}

static long ioctl_alloc(struct greenboost_alloc __user *argument)
{
	struct greenboost_alloc request;
	struct dma_buf *dmabuf;
	int fd, err;

	if (copy_from_user(&request, argument, sizeof(request)))
		return -EFAULT;
	if (!request.size || !IS_ALIGNED(request.size, GREENBOOST_PAGE_SIZE) || request.flags ||
	    request.reserved[0] || request.reserved[1])
		return -EINVAL;

	fd = get_unused_fd_flags(O_CLOEXEC);
	if (fd < 0)
		return fd;
	dmabuf = gb_buffer_create(request.size >> GB_PAGE_SHIFT);
	if (IS_ERR(dmabuf)) {
		err = PTR_ERR(dmabuf);
		goto put_fd;
	}
	if (put_user(fd, &argument->fd)) {
		err = -EFAULT;
		goto put_buffer;
	}
	/* Last, because it cannot be undone: another thread may use or close the fd at once. */
	fd_install(fd, dmabuf->file);
	return 0;

put_buffer:
	dma_buf_put(dmabuf);
put_fd:
	put_unused_fd(fd);
	return err;
}

static long device_ioctl(struct file *file, unsigned int command, unsigned long argument)
{
	switch (command) {
	case GREENBOOST_IOC_VERSION:
		return ioctl_version((void __user *)argument);
	case GREENBOOST_IOC_ALLOC:
		return ioctl_alloc((void __user *)argument);
	case GREENBOOST_IOC_INFO:
		return ioctl_info((void __user *)argument);
	default:
		return -ENOTTY;
	}
}

static const struct file_operations device_ops = {
	.owner = THIS_MODULE,
	.unlocked_ioctl = device_ioctl,
	.compat_ioctl = compat_ptr_ioctl,
};

/* It is root's alone until the udev rule gives it to a group. */
static struct miscdevice pool_device = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = KBUILD_MODNAME,
	.fops = &device_ops,
	.groups = gb_sysfs_groups,
};

int gb_device_init(void)
{
	return misc_register(&pool_device);
}

/* Waits for a resize through sysfs that is under way. */
void gb_device_exit(void)
{
	misc_deregister(&pool_device);
}
