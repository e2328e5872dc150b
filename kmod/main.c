// SPDX-License-Identifier: GPL-2.0
/* The module's parameters, loading and unloading. */
#include "greenboost.h"

#include <linux/module.h>
#include <linux/moduleparam.h>
#include <linux/numa.h>

#include "compat.h"

static int set_size(const char *text, const struct kernel_param *param)
{
	unsigned long bytes;
	int err = gb_parse_size(param->name, text, &bytes);

	if (!err)
		WRITE_ONCE(*(unsigned long *)param->arg, bytes);
	return err;
}

static const struct kernel_param_ops size_ops = {
	.set = set_size,
	.get = param_get_ulong,
};

static unsigned long pool_size;
module_param_cb(pool_size, &size_ops, &pool_size, 0444);
MODULE_PARM_DESC(pool_size, "RAM to set aside at load, such as 40G (default: 0)");

module_param_cb(user_limit, &size_ops, &gb_user_limit, 0644);
MODULE_PARM_DESC(user_limit, "Most of the pool that one user may hold (default: 0, no limit)");

static int node = NUMA_NO_NODE;
module_param_named(numa_node, node, int, 0444);
MODULE_PARM_DESC(numa_node, "NUMA node to take memory from first (default: -1, any)");

static bool shrinker;
module_param(shrinker, bool, 0444);
MODULE_PARM_DESC(shrinker, "Give free pages back under memory pressure (default: off)");

static int __init greenboost_init(void)
{
	int err = gb_pool_init();

	if (err)
		return err;
	err = gb_resize_init(pool_size, node, shrinker);
	if (err)
		goto exit_pool;
	/* Last: from here on, user space can make buffers. */
	err = gb_device_init();
	if (err)
		goto exit_resize;
	return 0;

exit_resize:
	gb_resize_exit();
exit_pool:
	gb_pool_exit();
	return err;
}

/* Open files and buffers hold the module, so there are none. Each step stops a user of the next. */
static void __exit greenboost_exit(void)
{
	gb_device_exit();
	gb_resize_exit();
	gb_lease_exit();
	gb_pool_exit();
}

module_init(greenboost_init);
module_exit(greenboost_exit);

MODULE_DESCRIPTION("A pool of RAM in huge pages, exported as dma-bufs for a GPU to spill into");
MODULE_VERSION(GB_VERSION);
MODULE_LICENSE("GPL");
GB_IMPORT_DMA_BUF();
