// SPDX-License-Identifier: GPL-2.0
/* /sys/class/misc/greenboost/. Sizes are in bytes. */
#include "greenboost.h"

#include <linux/device.h>

static ssize_t emit_pages(char *text, unsigned long pages)
{
	return sysfs_emit(text, "%lu\n", gb_bytes(pages));
}

static ssize_t size_show(struct device *device, struct device_attribute *attribute, char *text)
{
	return emit_pages(text, gb_pool_stats().size);
}

static ssize_t size_store(struct device *device, struct device_attribute *attribute,
			  const char *text, size_t length)
{
	unsigned long bytes;
	int err = gb_parse_size("size", text, &bytes);

	if (err)
		return err;
	gb_lease_reap();
	err = gb_resize(bytes);
	/* Some writers would retry EAGAIN for ever. */
	if (err == -EAGAIN)
		return -ENOMEM;
	return err ? err : length;
}

static ssize_t used_show(struct device *device, struct device_attribute *attribute, char *text)
{
	return emit_pages(text, gb_pool_stats().used);
}

static ssize_t peak_show(struct device *device, struct device_attribute *attribute, char *text)
{
	return emit_pages(text, gb_pool_stats().peak);
}

static ssize_t zeroed_show(struct device *device, struct device_attribute *attribute, char *text)
{
	return emit_pages(text, gb_pool_stats().zeroed);
}

static ssize_t pinned_show(struct device *device, struct device_attribute *attribute, char *text)
{
	return emit_pages(text, gb_lease_pinned());
}

static ssize_t buffers_show(struct device *device, struct device_attribute *attribute, char *text)
{
	return sysfs_emit(text, "%lu\n", gb_buffer_count());
}

static DEVICE_ATTR_RW(size);
static DEVICE_ATTR_RO(used);
static DEVICE_ATTR_RO(peak);
static DEVICE_ATTR_RO(zeroed);
static DEVICE_ATTR_RO(pinned);
static DEVICE_ATTR_RO(buffers);

static struct attribute *attributes[] = {
	&dev_attr_size.attr,
	&dev_attr_used.attr,
	&dev_attr_peak.attr,
	&dev_attr_zeroed.attr,
	&dev_attr_pinned.attr,
	&dev_attr_buffers.attr,
	NULL,
};

static const struct attribute_group group = {
	.attrs = attributes,
};

const struct attribute_group *gb_sysfs_groups[] = { &group, NULL };
