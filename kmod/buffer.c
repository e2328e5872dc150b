// SPDX-License-Identifier: GPL-2.0
/*
 * A lease as a dma-buf. Every fd, mapping and importer holds the dma-buf, which holds the module,
 * and once it is exported only its release frees the buffer.
 */
#include "greenboost.h"

#include <linux/atomic.h>
#include <linux/dma-buf.h>
#include <linux/dma-mapping.h>
#include <linux/log2.h>
#include <linux/mutex.h>
#include <linux/scatterlist.h>
#include <linux/slab.h>

#include "compat.h"

/* Small pages mapped by one call. Their addresses are on the stack. */
#define INSERT_BATCH 64

struct gb_buffer {
	struct gb_lease *lease;
	/* Guards @tables. Taken inside the dma-buf's reservation lock. */
	struct mutex lock;
	struct list_head tables;
};

/* One importer's DMA mapping. */
struct gb_table {
	struct list_head link;
	struct sg_table sgt;
	struct device *device;
	enum dma_data_direction direction;
};

static atomic_long_t buffer_count;

/* The most that the device takes in one segment, as a power of two: it then divides a page. */
static unsigned long segment_size(struct device *device)
{
	size_t most = min_t(size_t, dma_get_max_seg_size(device), dma_max_mapping_size(device));

	return rounddown_pow_of_two(clamp_t(size_t, most, PAGE_SIZE, GREENBOOST_PAGE_SIZE));
}

static int describe(struct sg_table *sgt, const struct gb_lease *lease, unsigned long segment)
{
	unsigned long count = gb_bytes(lease->count) / segment, offset = 0;
	struct scatterlist *sg;
	unsigned int i;
	int err;

	if (count > INT_MAX)
		return -E2BIG;
	err = sg_alloc_table(sgt, count, GB_GFP_TABLE);
	if (err)
		return err;
	for_each_sgtable_sg(sgt, sg, i) {
		struct page *page = lease->pages[offset >> GB_PAGE_SHIFT];

		sg_set_page(sg, page + (offset % GREENBOOST_PAGE_SIZE) / PAGE_SIZE, segment, 0);
		offset += segment;
	}
	return 0;
}

static struct sg_table *buffer_map(struct dma_buf_attachment *attachment,
				   enum dma_data_direction direction)
{
	struct gb_buffer *buffer = attachment->dmabuf->priv;
	struct gb_table *table = kzalloc(sizeof(*table), GFP_KERNEL);
	int err;

	if (!table)
		return ERR_PTR(-ENOMEM);
	table->device = attachment->dev;
	table->direction = direction;

	err = describe(&table->sgt, buffer->lease, segment_size(table->device));
	if (err)
		goto free_table;
	/* Synced by hand: only then does the DMA API let two importers map the same memory. */
	err = dma_map_sgtable(table->device, &table->sgt, direction, DMA_ATTR_SKIP_CPU_SYNC);
	if (err)
		goto free_segments;
	dma_sync_sgtable_for_device(table->device, &table->sgt, direction);

	mutex_lock(&buffer->lock);
	list_add(&table->link, &buffer->tables);
	mutex_unlock(&buffer->lock);
	return &table->sgt;

free_segments:
	sg_free_table(&table->sgt);
free_table:
	kfree(table);
	return ERR_PTR(err);
}

static void buffer_unmap(struct dma_buf_attachment *attachment, struct sg_table *sgt,
			 enum dma_data_direction direction)
{
	struct gb_table *table = container_of(sgt, struct gb_table, sgt);
	struct gb_buffer *buffer = attachment->dmabuf->priv;

	mutex_lock(&buffer->lock);
	list_del(&table->link);
	mutex_unlock(&buffer->lock);

	dma_sync_sgtable_for_cpu(table->device, sgt, table->direction);
	dma_unmap_sgtable(table->device, sgt, table->direction, DMA_ATTR_SKIP_CPU_SYNC);
	sg_free_table(sgt);
	kfree(table);
}

/* The DMA API wants the direction that a table was mapped with, not that of the CPU's access. */
static int buffer_begin_cpu_access(struct dma_buf *dmabuf, enum dma_data_direction direction)
{
	struct gb_buffer *buffer = dmabuf->priv;
	struct gb_table *table;

	mutex_lock(&buffer->lock);
	list_for_each_entry(table, &buffer->tables, link)
		dma_sync_sgtable_for_cpu(table->device, &table->sgt, table->direction);
	mutex_unlock(&buffer->lock);
	return 0;
}

static int buffer_end_cpu_access(struct dma_buf *dmabuf, enum dma_data_direction direction)
{
	struct gb_buffer *buffer = dmabuf->priv;
	struct gb_table *table;

	mutex_lock(&buffer->lock);
	list_for_each_entry(table, &buffer->tables, link)
		dma_sync_sgtable_for_device(table->device, &table->sgt, table->direction);
	mutex_unlock(&buffer->lock);
	return 0;
}

/* Maps @count small pages from @first at @address, except those that are mapped already. */
static int insert(struct vm_area_struct *vma, unsigned long address, struct page *first,
		  unsigned long count)
{
	struct page *batch[INSERT_BATCH];

	while (count) {
		unsigned long done = min_t(unsigned long, count, INSERT_BATCH), left = done;
		int err;

		for (unsigned long i = 0; i < done; i++)
			batch[i] = first + i;
		err = vm_insert_pages(vma, address, batch, &left);
		if (err == -EBUSY)
			done = done - left + 1;
		else if (err)
			return err;
		address += done * PAGE_SIZE;
		first += done;
		count -= done;
	}
	return 0;
}

/*
 * Maps all of the page that the mapping covers. The entries are small ones: what the kernel does
 * with a driver's huge entries differs between versions, and in some they cannot be pinned.
 */
static vm_fault_t buffer_fault(struct vm_fault *vmf)
{
	struct vm_area_struct *vma = vmf->vma;
	const struct gb_lease *lease = vma->vm_private_data;
	pgoff_t index = vmf->pgoff >> GB_PAGE_ORDER, base = index << GB_PAGE_ORDER;
	pgoff_t first = max(base, vma->vm_pgoff);
	pgoff_t end = min(base + GB_SMALL_PAGES, vma->vm_pgoff + vma_pages(vma));
	int err;

	/* mmap() checks its range, but mremap() can grow a mapping. */
	if (index >= lease->count)
		return VM_FAULT_SIGBUS;

	err = insert(vma, vma->vm_start + (first - vma->vm_pgoff) * PAGE_SIZE,
		     lease->pages[index] + (first - base), end - first);
	/* -EFAULT: another thread's MADV_DONTNEED freed the page table. The access is retried. */
	return err && err != -EFAULT ? vmf_error(err) : VM_FAULT_NOPAGE;
}

static const struct vm_operations_struct buffer_vm_ops = {
	.fault = buffer_fault,
};

/*
 * No VM_IO or VM_PFNMAP, which would keep a GPU driver from pinning the pages. No VM_DONTEXPAND:
 * mremap() with an old size of 0 is how a program maps a buffer again after closing its fd.
 */
static int buffer_mmap(struct dma_buf *dmabuf, struct vm_area_struct *vma)
{
	struct gb_buffer *buffer = dmabuf->priv;

	if (!(vma->vm_flags & VM_SHARED))
		return -EINVAL;
	gb_vm_flags_set(vma, VM_MIXEDMAP | VM_DONTDUMP);
	vma->vm_ops = &buffer_vm_ops;
	vma->vm_private_data = buffer->lease;
	return 0;
}

static void buffer_release(struct dma_buf *dmabuf)
{
	struct gb_buffer *buffer = dmabuf->priv;

	gb_lease_end(buffer->lease);
	mutex_destroy(&buffer->lock);
	kfree(buffer);
	atomic_long_dec(&buffer_count);
}

static const struct dma_buf_ops buffer_ops = {
	.map_dma_buf = buffer_map,
	.unmap_dma_buf = buffer_unmap,
	.begin_cpu_access = buffer_begin_cpu_access,
	.end_cpu_access = buffer_end_cpu_access,
	.mmap = buffer_mmap,
	.release = buffer_release,
};

/* A dma-buf of @count zeroed pages, with one reference, which is the caller's. */
struct dma_buf *gb_buffer_create(unsigned long count)
{
	struct gb_buffer *buffer = kzalloc(sizeof(*buffer), GFP_KERNEL_ACCOUNT);
	DEFINE_DMA_BUF_EXPORT_INFO(info);
	struct dma_buf *dmabuf;

	if (!buffer)
		return ERR_PTR(-ENOMEM);
	mutex_init(&buffer->lock);
	INIT_LIST_HEAD(&buffer->tables);

	buffer->lease = gb_lease_begin(count);
	if (IS_ERR(buffer->lease)) {
		dmabuf = ERR_CAST(buffer->lease);
		goto free_buffer;
	}

	info.ops = &buffer_ops;
	info.size = gb_bytes(count);
	info.flags = O_RDWR;
	info.priv = buffer;
	dmabuf = dma_buf_export(&info);
	if (IS_ERR(dmabuf))
		goto end_lease;
	atomic_long_inc(&buffer_count);
	return dmabuf;

end_lease:
	gb_lease_end(buffer->lease);
free_buffer:
	mutex_destroy(&buffer->lock);
	kfree(buffer);
	return dmabuf;
}

unsigned long gb_buffer_count(void)
{
	return atomic_long_read(&buffer_count);
}
