// SPDX-License-Identifier: GPL-2.0
/* Until 6.12. The quoted form cannot be probed for: it compiles everywhere. */
#include <linux/module.h>

MODULE_IMPORT_NS(DMA_BUF);
