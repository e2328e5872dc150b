/* NVML as the tests see it. The ABI test checks these against nvml.h. */
#ifndef GB_NVML_EXTRA_H
#define GB_NVML_EXTRA_H

#include "base/util.h"
#include "cuda/nvml.h"

#define GB_NVML_PROTOTYPE(name, params) GB_EXPORT nvmlReturn_t name params;

GB_NVML_CALLS(GB_NVML_PROTOTYPE)

#endif
