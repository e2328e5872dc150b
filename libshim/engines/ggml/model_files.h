/*
 * Finds the files of a model that llama.cpp is loading. It has all the parts open while it asks for
 * the free memory and allocates the weights. Their names say nothing: Hugging Face's cache names
 * each file by its digest.
 */
#ifndef GB_MODEL_FILES_H
#define GB_MODEL_FILES_H

/* The first descriptor from @fd on that is a GGUF file's, or -1. */
int gb_next_model_file(int fd);

/* The paths of those files, each once, and then NULL. Or NULL if there is none. */
char **gb_model_files(void);
void gb_model_files_free(char **paths);

#endif
