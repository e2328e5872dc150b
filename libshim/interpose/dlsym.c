/*
 * The exported dlsym. What RTLD_NEXT and RTLD_DEFAULT find depends on who asks, and libc learns
 * that from the return address. So this jumps, which C cannot promise to do.
 */
#include <dlfcn.h>

#include "base/loader.h"
#include "interpose/hooks.h"

#ifndef __x86_64__
#error "the shim's dlsym is written for x86-64 only"
#endif

/* A search without a handle meets the shim's exports by itself. */
__attribute__((used)) static gb_dlsym_fn choose(const void *handle, const char *name)
{
	if (handle == RTLD_DEFAULT || handle == RTLD_NEXT || !name)
		return gb_real_dlsym();
	if (starts_with(name, "cu"))
		return gb_dlsym_cuda;
	if (starts_with(name, "ggml_backend_init") && !name[sizeof("ggml_backend_init") - 1])
		return gb_dlsym_ggml;
	return starts_with(name, "nvml") ? gb_dlsym_nvml : gb_real_dlsym();
}

__asm__(".pushsection .text\n"
	".globl dlsym\n"
	".type dlsym, @function\n"
	"dlsym:\n"
	"	.cfi_startproc\n"
	"	endbr64\n"
	"	sub $24, %rsp\n"
	"	.cfi_adjust_cfa_offset 24\n"
	"	mov %rdi, (%rsp)\n"
	"	mov %rsi, 8(%rsp)\n"
	"	call choose\n"
	"	mov (%rsp), %rdi\n"
	"	mov 8(%rsp), %rsi\n"
	"	add $24, %rsp\n"
	"	.cfi_adjust_cfa_offset -24\n"
	"	jmp *%rax\n"
	"	.cfi_endproc\n"
	".size dlsym, . - dlsym\n"
	".popsection");
