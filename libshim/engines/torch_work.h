/*
 * Announces a framework's launches and products to balance/paging.h. These functions are called
 * outside the gate, with no lock held, and all but the first only while gb_paging_is_on().
 */
#ifndef GB_TORCH_WORK_H
#define GB_TORCH_WORK_H

#include "accel/launch.h"
#include "accel/streaming.h"

/* Whether PyTorch itself has made the call of the runtime's that will return to @caller. */
bool gb_torch_calls(const void *caller);

/* The hook goes on as after gb_paging_announce(), and then returns to @caller. */
void gb_announce_launch(const struct gb_launch *launch, const void *caller);
void gb_announce_copy(struct gb_range written, CUdeviceptr source, CUstream stream);

/* A call of cuBLAS, whose kernels are closed, and only read its inputs. */
struct gb_product {
	struct gb_operand inputs[GB_INPUTS];
	CUdeviceptr output;
	bool through_a_table; /* @output is that of a table of pointers, so it is not closed after
				 all */
	CUstream stream;
	struct gb_streamer *streamer;
};

/* Whether this thread is between the next two. cuBLAS calls cuBLASLt. */
bool gb_in_product(void);

/* Around the call, which is given the starts of @product's inputs. */
void gb_product_begin(struct gb_product *product);
void gb_product_end(struct gb_product *product);

#endif
