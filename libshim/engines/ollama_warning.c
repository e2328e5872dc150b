/*
 * ollama's server never uses CUDA itself, and hides what its helpers print, so it is warned at its
 * start. The variable cannot be set from here: Go reads the environment that the kernel gave it.
 */
#include "engines/ollama.h"

#include "base/log.h"
#include "base/shim.h"

/* glibc gives a constructor the arguments of main(). */
__attribute__((constructor)) static void warn(int argc, char **argv)
{
	if (argc > 1 && argv && gb_ollama_picks_context(argv) && gb_shim_configured() &&
	    gb_options.report != GB_REPORT_REAL)
		gb_log(GB_LOG_NOTICE,
		       "ollama may take the added RAM for VRAM, and raise its default context "
		       "to 262144 tokens; set " GB_OLLAMA_CONTEXT ", or use greenboost run");
}
