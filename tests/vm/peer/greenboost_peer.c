// SPDX-License-Identifier: GPL-2.0
/* See the header. It has no locking: a test uses each open file from one thread. */
#include <linux/dma-buf.h>
#include <linux/dma-mapping.h>
#include <linux/dma-resv.h>
#include <linux/io.h>
#include <linux/miscdevice.h>
#include <linux/platform_device.h>
#include <linux/uaccess.h>

#include "compat.h"
#include "greenboost_peer.h"

#define HUGE_ORDER (21 - PAGE_SHIFT)

struct peer {
	struct platform_device *device;
	struct dma_buf *dmabuf;
	struct dma_buf_attachment *attachment;
	struct sg_table *sgt;
	struct page **pinned;
	long pinned_count;
	struct list_head hoard;
};

/* The reservation lock is taken here, and not by an _unlocked variant, which 6.1 lacks. */
static struct sg_table *map(struct dma_buf_attachment *attachment)
{
	struct sg_table *sgt;

	dma_resv_lock(attachment->dmabuf->resv, NULL);
	sgt = dma_buf_map_attachment(attachment, DMA_BIDIRECTIONAL);
	dma_resv_unlock(attachment->dmabuf->resv);
	return sgt;
}

/* peer_release() undoes as much of this as was done. */
static long peer_import(struct peer *peer, const struct peer_import __user *argument)
{
	struct platform_device_info info = {
		.name = KBUILD_MODNAME,
		.id = PLATFORM_DEVID_AUTO,
		.dma_mask = DMA_BIT_MASK(64),
	};
	struct peer_import request;
	struct scatterlist *sg;
	size_t total = 0;
	unsigned int i;

	if (copy_from_user(&request, argument, sizeof(request)))
		return -EFAULT;
	peer->device = platform_device_register_full(&info);
	if (IS_ERR(peer->device))
		return PTR_ERR(peer->device);
	dma_set_max_seg_size(&peer->device->dev, request.max_segment);
	peer->dmabuf = dma_buf_get(request.fd);
	if (IS_ERR(peer->dmabuf))
		return PTR_ERR(peer->dmabuf);
	peer->attachment = dma_buf_attach(peer->dmabuf, &peer->device->dev);
	if (IS_ERR(peer->attachment))
		return PTR_ERR(peer->attachment);
	peer->sgt = map(peer->attachment);
	if (IS_ERR(peer->sgt))
		return PTR_ERR(peer->sgt);

	for_each_sgtable_dma_sg(peer->sgt, sg, i) {
		if (sg_dma_len(sg) > request.max_segment)
			return -EMSGSIZE;
		total += sg_dma_len(sg);
	}
	return total == peer->dmabuf->size ? 0 : -ERANGE;
}

static long peer_pin(struct peer *peer, const struct peer_pin __user *argument)
{
	struct peer_pin request;
	long count;

	if (copy_from_user(&request, argument, sizeof(request)))
		return -EFAULT;
	count = request.size / PAGE_SIZE;
	peer->pinned = kvcalloc(count, sizeof(*peer->pinned), GFP_KERNEL);
	if (!peer->pinned)
		return -ENOMEM;

	while (peer->pinned_count < count) {
		long done = peer->pinned_count;
		int got = pin_user_pages_fast(request.address + done * PAGE_SIZE, count - done,
					      FOLL_WRITE | FOLL_LONGTERM, peer->pinned + done);

		if (got <= 0)
			return got ? got : -EFAULT;
		peer->pinned_count += got;
	}
	return 0;
}

static long peer_fragment(struct peer *peer, unsigned long spared)
{
	struct page *page, *next;
	LIST_HEAD(blocks);

	while ((page = alloc_pages(GFP_KERNEL | __GFP_RETRY_MAYFAIL | __GFP_NOWARN, HUGE_ORDER)))
		list_add_tail(&page->lru, &blocks);

	list_for_each_entry_safe(page, next, &blocks, lru) {
		list_del(&page->lru);
		if (spared) {
			spared--;
			__free_pages(page, HUGE_ORDER);
			continue;
		}
		split_page(page, HUGE_ORDER);
		for (int i = 1; i < 1 << HUGE_ORDER; i++)
			__free_page(page + i);
		list_add(&page->lru, &peer->hoard);
		cond_resched();
	}
	return 0;
}

static long peer_count_on_node(const struct peer *peer, int node)
{
	long count = 0;

	for (long i = 0; i < peer->pinned_count; i++)
		count += page_to_nid(peer->pinned[i]) == node;
	return count;
}

static long peer_ioctl(struct file *file, unsigned int command, unsigned long argument)
{
	struct peer *peer = file->private_data;

	if (command == PEER_COUNT_ON_NODE)
		return peer_count_on_node(peer, argument);
	if (peer->device || peer->pinned)
		return -EBUSY;

	switch (command) {
	case PEER_IMPORT:
		return peer_import(peer, (void __user *)argument);
	case PEER_PIN:
		return peer_pin(peer, (void __user *)argument);
	case PEER_FRAGMENT:
		return peer_fragment(peer, argument);
	default:
		return -ENOTTY;
	}
}

/*
 * Where @offset is, as a device would find it. It cuts @size down to what follows without a gap.
 * The guests have no IOMMU, so a DMA address is a physical one, if perhaps of a bounce buffer.
 */
static void *locate(const struct peer *peer, size_t offset, size_t *size)
{
	struct scatterlist *sg;
	unsigned int i;

	if (offset / PAGE_SIZE < peer->pinned_count) {
		*size = min_t(size_t, *size, PAGE_SIZE - offset % PAGE_SIZE);
		return page_address(peer->pinned[offset / PAGE_SIZE]) + offset % PAGE_SIZE;
	}
	if (IS_ERR_OR_NULL(peer->sgt))
		return NULL;
	for_each_sgtable_dma_sg(peer->sgt, sg, i) {
		if (offset < sg_dma_len(sg)) {
			*size = min_t(size_t, *size, sg_dma_len(sg) - offset);
			return phys_to_virt(sg_dma_address(sg) + offset);
		}
		offset -= sg_dma_len(sg);
	}
	return NULL;
}

static ssize_t peer_read(struct file *file, char __user *to, size_t size, loff_t *offset)
{
	void *from = locate(file->private_data, *offset, &size);

	if (!from)
		return 0;
	return copy_to_user(to, from, size) ? -EFAULT : size;
}

static ssize_t peer_write(struct file *file, const char __user *from, size_t size, loff_t *offset)
{
	void *to = locate(file->private_data, *offset, &size);

	if (!to)
		return -ENOSPC;
	return copy_from_user(to, from, size) ? -EFAULT : size;
}

static int peer_open(struct inode *inode, struct file *file)
{
	struct peer *peer = kzalloc(sizeof(*peer), GFP_KERNEL);

	if (!peer)
		return -ENOMEM;
	INIT_LIST_HEAD(&peer->hoard);
	file->private_data = peer;
	return 0;
}

static int peer_release(struct inode *inode, struct file *file)
{
	struct peer *peer = file->private_data;
	struct page *page, *next;

	if (!IS_ERR_OR_NULL(peer->sgt)) {
		dma_resv_lock(peer->dmabuf->resv, NULL);
		dma_buf_unmap_attachment(peer->attachment, peer->sgt, DMA_BIDIRECTIONAL);
		dma_resv_unlock(peer->dmabuf->resv);
	}
	if (!IS_ERR_OR_NULL(peer->attachment))
		dma_buf_detach(peer->dmabuf, peer->attachment);
	if (!IS_ERR_OR_NULL(peer->dmabuf))
		dma_buf_put(peer->dmabuf);
	if (!IS_ERR_OR_NULL(peer->device))
		platform_device_unregister(peer->device);

	unpin_user_pages_dirty_lock(peer->pinned, peer->pinned_count, true);
	kvfree(peer->pinned);

	list_for_each_entry_safe(page, next, &peer->hoard, lru) {
		list_del(&page->lru);
		__free_page(page);
	}
	kfree(peer);
	return 0;
}

static const struct file_operations peer_ops = {
	.owner = THIS_MODULE,
	.open = peer_open,
	.release = peer_release,
	.read = peer_read,
	.write = peer_write,
	.unlocked_ioctl = peer_ioctl,
};

static struct miscdevice peer_device = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = KBUILD_MODNAME,
	.fops = &peer_ops,
};
module_misc_device(peer_device);

MODULE_DESCRIPTION("An importer and a pinner, for GreenBoost's tests");
MODULE_LICENSE("GPL");
GB_IMPORT_DMA_BUF();
