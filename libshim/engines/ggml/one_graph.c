/*
 * The backend cuts a step into several CUDA graphs, so that the GPU can start on the first while
 * the host launches the rest. But a graph cannot begin before the last one has ended, so at each
 * cut the link stands still. A backend that does not know the variable is only as slow as before.
 */
#include "engines/ggml/one_graph.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define VARIABLE "GGML_CUDA_GRAPH_CHUNK_SIZE"

/*
 * setenv() may free the list that another thread's getenv() is reading. So the list is replaced by
 * a longer copy, and neither is ever freed.
 */
void gb_ggml_ask_for_one_graph(void)
{
	static atomic_bool asked;
	static char **volatile longer;
	size_t count = 0;
	char **list;

	if (asked || atomic_exchange(&asked, true) || getenv(VARIABLE))
		return;
	list = environ;
	while (list && list[count])
		count++;
	longer = calloc(count + 2, sizeof(*list));
	if (!longer)
		return;
	if (count)
		memcpy(longer, list, count * sizeof(*list));
	longer[count] = VARIABLE "=0";
	__atomic_store_n(&environ, longer, __ATOMIC_RELEASE);
}
