/* SPDX-License-Identifier: GPL-2.0 */
/* Every difference between kernels. Kbuild writes probes.h by compiling the files in probes/. */
#ifndef GB_COMPAT_H
#define GB_COMPAT_H

#include <linux/mm.h>
#include <linux/module.h>
#include <linux/shrinker.h>
#include <linux/slab.h>

#include "probes.h"

#ifdef GB_HAVE_BARE_NAMESPACE
#define GB_IMPORT_DMA_BUF() MODULE_IMPORT_NS(DMA_BUF)
#else
#define GB_IMPORT_DMA_BUF() MODULE_IMPORT_NS("DMA_BUF")
#endif

#ifndef GB_HAVE_VM_FLAGS_SET
static inline void gb_vm_flags_set(struct vm_area_struct *vma, unsigned long flags)
{
	vma->vm_flags |= flags;
}
#else
#define gb_vm_flags_set vm_flags_set
#endif

typedef unsigned long gb_shrink_fn(struct shrinker *shrinker, struct shrink_control *control);

/* Returns a registered shrinker, or NULL. */
static inline struct shrinker *gb_shrinker_create(gb_shrink_fn *count, gb_shrink_fn *scan,
						  long batch)
{
#ifdef GB_HAVE_SHRINKER_ALLOC
	struct shrinker *shrinker = shrinker_alloc(0, KBUILD_MODNAME);
#else
	struct shrinker *shrinker = kzalloc(sizeof(*shrinker), GFP_KERNEL);
#endif

	if (!shrinker)
		return NULL;
	shrinker->count_objects = count;
	shrinker->scan_objects = scan;
	shrinker->batch = batch;
	shrinker->seeks = DEFAULT_SEEKS;
#ifdef GB_HAVE_SHRINKER_ALLOC
	shrinker_register(shrinker);
#else
	if (register_shrinker(shrinker, KBUILD_MODNAME)) {
		kfree(shrinker);
		return NULL;
	}
#endif
	return shrinker;
}

/* Waits for callbacks that are running. */
static inline void gb_shrinker_destroy(struct shrinker *shrinker)
{
#ifdef GB_HAVE_SHRINKER_ALLOC
	shrinker_free(shrinker);
#else
	unregister_shrinker(shrinker);
	kfree(shrinker);
#endif
}

#endif
