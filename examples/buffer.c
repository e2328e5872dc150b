/*
 * The CPU and the GPU share a buffer in RAM, with no copy.
 *
 *	cc buffer.c $(pkg-config --cflags --libs greenboost) -I/usr/local/cuda/include -lcuda
 */
#include <cuda.h>
#include <greenboost.h>
#include <stdio.h>

#define COUNT (1 << 20)

/* Copies the first half over the second. Any kernel could take the pointer as well. */
static CUresult repeat_on_gpu(CUdeviceptr words)
{
	size_t half = COUNT / 2 * sizeof(int);
	CUcontext ctx;
	CUresult err = cuDevicePrimaryCtxRetain(&ctx, 0);

	if (!err)
		err = cuCtxSetCurrent(ctx);
	if (!err)
		err = cuMemcpyDtoD(words + half, words, half);
	return err ? err : cuCtxSynchronize();
}

int main(void)
{
	const struct greenboost_buffer *buffer;
	struct greenboost_stats stats;
	CUresult err;
	int *words;

	if (greenboost_alloc(&buffer, 0, GREENBOOST_RAM, COUNT * sizeof(int), 0) ||
	    greenboost_get_stats(&stats, sizeof(stats))) {
		fprintf(stderr, "%s\n", greenboost_last_error());
		return 1;
	}
	words = buffer->cpu;
	for (int i = 0; i < COUNT / 2; i++)
		words[i] = i;

	err = repeat_on_gpu((CUdeviceptr)buffer->gpu);
	if (err)
		fprintf(stderr, "CUDA error %d\n", err);
	else
		printf("The last word is %d, and %d MiB are in RAM.\n", words[COUNT - 1],
		       (int)(stats.ram_bytes >> 20));
	return greenboost_free(buffer) || err;
}
