/* As ik_llama.cpp's ggml, whose tensors have their names further on. */
#include "base/util.h"

#define NAME_AT 312

GB_EXPORT const char *ggml_get_name(const char *tensor);
GB_EXPORT size_t ggml_nbytes(const void *tensor);

const char *ggml_get_name(const char *tensor)
{
	return tensor + NAME_AT;
}

size_t ggml_nbytes(const void *tensor)
{
	return tensor != NULL;
}
