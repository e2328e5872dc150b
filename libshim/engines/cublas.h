/* The bytes that a cuBLAS or cuBLASLt call reads of an operand. A size of 0 means "not known". */
#ifndef GB_CUBLAS_H
#define GB_CUBLAS_H

#include "base/rangemap.h"

#define GB_CUDA_R_32F 0

struct gb_cublas_matrix {
	const void *data;
	int type;	 /* a cudaDataType */
	bool transposed; /* then it is stored with @rows and @columns swapped */
	int64_t rows, columns, leading;
	int64_t batch, batch_stride;
};

struct gb_range gb_cublas_range(struct gb_cublas_matrix matrix);

/* cublasLtMatrixLayoutGetAttribute */
typedef int (*gb_lt_attribute_fn)(void *layout, int attribute, void *value, size_t size,
				  size_t *written);

struct gb_range gb_cublas_lt_range(gb_lt_attribute_fn get, const void *data, void *layout);

struct gb_cublas_shape {
	int64_t rows, columns;
};

/* Both are 0 if it is not known. */
struct gb_cublas_shape gb_cublas_lt_shape(gb_lt_attribute_fn get, void *layout);

/* Whether the address that comes with @layout is that of a table of pointers to matrices. */
bool gb_cublas_lt_is_table(gb_lt_attribute_fn get, void *layout);

#endif
