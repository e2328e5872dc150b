/* Has ggml's CUDA backend capture each step as one graph. */
#ifndef GB_GGML_ONE_GRAPH_H
#define GB_GGML_ONE_GRAPH_H

/* Before its first step, at which it reads its variable. A user's own value stands. */
void gb_ggml_ask_for_one_graph(void);

#endif
