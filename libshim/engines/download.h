/*
 * Finds a model that llama.cpp has downloaded, where no dry run shows it. It asks for the free
 * memory while it has all the parts open, and before it places anything. Their names say nothing:
 * Hugging Face's cache names each file by its digest.
 */
#ifndef GB_DOWNLOAD_H
#define GB_DOWNLOAD_H

#include "cost/gguf.h"

/* Whether this process has a GGUF file open. */
bool gb_download_is_open(void);

/* Reads those files as one model, as gb_gguf_read() does. */
struct gb_gguf *gb_download_read(char error[GB_ERROR_MAX]);

#endif
