#include "engines/cublas.h"

/* cublasLtMatrixLayoutAttribute_t */
enum {
	LT_TYPE,
	LT_ORDER,
	LT_ROWS,
	LT_COLUMNS,
	LT_LEADING,
	LT_BATCH,
	LT_BATCH_MODE = 8
};
/* cublasLtOrder_t. The others are tiled. */
enum {
	LT_BY_COLUMN,
	LT_BY_ROW
};

/* Only for the real types that take whole bytes. */
static size_t element_size(int type)
{
	enum {
		F64 = 1,
		F16 = 2,
		I8 = 3,
		BF16 = 14,
		F8_E4M3 = 28,
		F8_E5M2 = 29
	};

	if (type == I8 || type == F8_E4M3 || type == F8_E5M2)
		return 1;
	if (type == F16 || type == BF16)
		return 2;
	if (type == GB_CUDA_R_32F)
		return 4;
	return type == F64 ? 8 : 0;
}

struct gb_range gb_cublas_range(struct gb_cublas_matrix m)
{
	int64_t rows = m.transposed ? m.columns : m.rows,
		columns = m.transposed ? m.rows : m.columns;
	struct gb_range range = { (uintptr_t)m.data, 0 };
	__int128 span, used;

	if (rows < 1 || columns < 1 || m.leading < rows || m.batch < 1 || m.batch_stride < 0 ||
	    (columns | m.leading | m.batch) > INT32_MAX)
		return range;
	span = (__int128)(m.batch - 1) * m.batch_stride + (columns - 1) * m.leading + rows;
	used = (__int128)m.batch * columns * rows;
	/* A copy of a narrow view would be mostly bytes that are not read. */
	if (span <= 2 * used && span < (__int128)1 << 48)
		range.size = (size_t)span * element_size(m.type);
	return range;
}

#define GET(attribute, value) get(layout, attribute, &(value), sizeof(value), &written)

/* Versions that lack the attribute have no tables. */
bool gb_cublas_lt_is_table(gb_lt_attribute_fn get, void *layout)
{
	uint32_t mode;
	size_t written;

	return layout && !GET(LT_BATCH_MODE, mode) && mode;
}

struct gb_range gb_cublas_lt_range(gb_lt_attribute_fn get, const void *data, void *layout)
{
	struct gb_cublas_matrix m = { .data = data, .batch = 1 };
	int order, batch;
	size_t written;

	if (!layout || GET(LT_TYPE, m.type) || GET(LT_ORDER, order) || GET(LT_ROWS, m.rows) ||
	    GET(LT_COLUMNS, m.columns) || GET(LT_LEADING, m.leading) || GET(LT_BATCH, batch) ||
	    batch != 1 || (order != LT_BY_COLUMN && order != LT_BY_ROW) ||
	    gb_cublas_lt_is_table(get, layout))
		return (struct gb_range){ (uintptr_t)data, 0 };
	m.transposed = order == LT_BY_ROW;
	return gb_cublas_range(m);
}

struct gb_cublas_shape gb_cublas_lt_shape(gb_lt_attribute_fn get, void *layout)
{
	struct gb_cublas_shape shape;
	size_t written;

	if (!layout || GET(LT_ROWS, shape.rows) || GET(LT_COLUMNS, shape.columns))
		return (struct gb_cublas_shape){ 0 };
	return shape;
}
