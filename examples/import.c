/*
 * Hands a buffer from the module's pool to a second process, as a dma-buf. That one gives it to its
 * own CUDA, without GreenBoost, and has the GPU write to it. Build it as buffer.c says.
 */
#include <cuda.h>
#include <greenboost.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define SIZE (4 << 20)

static CUresult import(int fd, CUdeviceptr *addr)
{
	void *cpu;

#if CUDA_VERSION >= 13000
	/* Only integrated GPUs take a dma-buf as it is. */
	CUDA_EXTERNAL_MEMORY_HANDLE_DESC source = {
		.type = CU_EXTERNAL_MEMORY_HANDLE_TYPE_DMABUF_FD, .handle.fd = fd, .size = SIZE
	};
	CUDA_EXTERNAL_MEMORY_BUFFER_DESC whole = { .size = SIZE };
	CUexternalMemory memory;

	if (!cuImportExternalMemory(&memory, &source)) {
		puts("Imported it.");
		return cuExternalMemoryGetMappedBuffer(addr, memory, &whole);
	}
#endif
	cpu = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (cpu == MAP_FAILED || cuMemHostRegister(cpu, SIZE, CU_MEMHOSTREGISTER_DEVICEMAP))
		return CUDA_ERROR_MAP_FAILED;
	puts("Mapped and registered it.");
	return cuMemHostGetDevicePointer(addr, cpu, 0);
}

static int second_process(int fd)
{
	CUdeviceptr addr;
	CUcontext ctx;

	if (cuInit(0) || cuDevicePrimaryCtxRetain(&ctx, 0) || cuCtxSetCurrent(ctx) ||
	    import(fd, &addr))
		return 1;
	return cuMemsetD8(addr, 42, SIZE) || cuCtxSynchronize();
}

int main(int argc, char **argv)
{
	const struct greenboost_buffer *buffer;
	int status = 1;

	if (argc > 1)
		return second_process(STDIN_FILENO);
	if (greenboost_alloc(&buffer, 0, GREENBOOST_RAM, SIZE, 0)) {
		fprintf(stderr, "%s\n", greenboost_last_error());
		return 1;
	}
	if (buffer->fd < 0) {
		fputs("This needs greenboost.ko, with room in its pool.\n", stderr);
		return 1;
	}

	if (!fork()) {
		dup2(buffer->fd, STDIN_FILENO);
		execl("/proc/self/exe", argv[0], "second", NULL);
		_exit(1);
	}
	if (wait(&status) < 0 || status)
		fputs("The second process failed.\n", stderr);
	else
		printf("The last byte is %d.\n", ((char *)buffer->cpu)[SIZE - 1]);
	return greenboost_free(buffer) || status;
}
