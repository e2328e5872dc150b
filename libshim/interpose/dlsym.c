/*
 * The exported dlsym, dlopen and dlmopen. What they find depends on who asks, and libc learns that
 * from the return address. So these jump, which C cannot promise to do.
 */
#include <dlfcn.h>

#include "base/loader.h"
#include "engines/ggml/backend.h"
#include "interpose/bypass.h"
#include "interpose/hooks.h"

#ifndef __x86_64__
#error "the shim's dlsym is written for x86-64 only"
#endif

/* An overlay that was preloaded after the shim may hook dlsym too, and needs to see its names. */
gb_dlsym_fn gb_next_dlsym(void)
{
	static _Atomic gb_dlsym_fn next;

	if (!next)
		next = (gb_dlsym_fn)gb_lookup_hidden("dlsym");
	return next;
}

/* A search without a handle meets the shim's exports by itself. */
__attribute__((used)) static gb_dlsym_fn choose_dlsym(const void *handle, const char *name)
{
	if (handle == RTLD_DEFAULT || handle == RTLD_NEXT || !name)
		return gb_next_dlsym();
	if (starts_with(name, GB_PROBE_SYMBOL))
		return gb_dlsym_probe;
	if (starts_with(name, "cu"))
		return gb_dlsym_cuda;
	if (starts_with(name, "ggml_backend_init") && !name[sizeof("ggml_backend_init") - 1])
		return gb_dlsym_ggml;
	return starts_with(name, "nvml") ? gb_dlsym_nvml : gb_next_dlsym();
}

__attribute__((used)) static void *choose_dlopen(const char *path, int flags)
{
	static void *_Atomic next;

	if (!next)
		next = gb_lookup_hidden("dlopen");
	gb_look_for_bypass(LM_ID_BASE, path, flags);
	return next;
}

__attribute__((used)) static void *choose_dlmopen(Lmid_t namespace, const char *path, int flags)
{
	gb_look_for_bypass(namespace, path, flags);
	return gb_lookup_hidden("dlmopen");
}

/* Exports @name, which has up to three arguments and goes on where choose_NAME() says. */
#define TRAMPOLINE(name)                                   \
	__asm__(".pushsection .text\n"                     \
		".globl " #name "\n"                       \
		".type " #name ", @function\n" #name ":\n" \
		"	.cfi_startproc\n"                        \
		"	endbr64\n"                               \
		"	sub $24, %rsp\n"                         \
		"	.cfi_adjust_cfa_offset 24\n"             \
		"	mov %rdi, (%rsp)\n"                      \
		"	mov %rsi, 8(%rsp)\n"                     \
		"	mov %rdx, 16(%rsp)\n"                    \
		"	call choose_" #name "\n"           \
		"	mov (%rsp), %rdi\n"                      \
		"	mov 8(%rsp), %rsi\n"                     \
		"	mov 16(%rsp), %rdx\n"                    \
		"	add $24, %rsp\n"                         \
		"	.cfi_adjust_cfa_offset -24\n"            \
		"	jmp *%rax\n"                             \
		"	.cfi_endproc\n"                          \
		".size " #name ", . - " #name "\n"         \
		".popsection")

TRAMPOLINE(dlsym);
TRAMPOLINE(dlopen);
TRAMPOLINE(dlmopen);
