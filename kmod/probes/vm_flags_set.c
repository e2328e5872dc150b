// SPDX-License-Identifier: GPL-2.0
/* Since 6.3. */
#include <linux/mm.h>

static inline void probe(struct vm_area_struct *vma)
{
	vm_flags_set(vma, VM_MIXEDMAP);
}
