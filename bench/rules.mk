# make bench LLAMA=DIR [BENCH_ARGS=...]. `python3 -m bench --help` lists the arguments.
# make test-engines LLAMA=DIR [ENGINES_ARGS=...]. Likewise `python3 -m bench.engines --help`.

PYTHON ?= python3
LLAMA ?=
BENCH_ARGS ?=
ENGINES_ARGS ?=

# LLAMA is an install prefix, or a source tree with its programs and libraries in build/bin.
llama_find = $(firstword $(wildcard $(addprefix $(abspath $(wildcard $(LLAMA)))/,$(1))))
llama_library = $(call llama_find,$(addsuffix /lib$(1).so*,lib lib64 build/bin))
llama_require = $(if $(1),,$(error LLAMA=$(LLAMA) is not a llama.cpp directory: $(strip $(2))))
LLAMA_LIBRARIES = $(foreach name,llama ggml ggml-base,$(call llama_library,$(name)))
# Defines the macro $(2) if llama.h has the text $(1).
llama_has = $$(grep -q '$(1)' $(call llama_find,include/llama.h) && echo -D$(2))

.PHONY: bench test-engines bench-programs bench-find-llama
bench: bench-find-llama all bench-programs
	$(PYTHON) -m bench --llama $(LLAMA) --build $(BUILD) $(BENCH_ARGS)

test-engines: bench-find-llama all bench-programs
	$(PYTHON) -m bench.engines --llama $(LLAMA) --build $(BUILD) $(ENGINES_ARGS)

bench-programs: $(BUILD)/bench/logits $(BUILD)/bench/timed $(BUILD)/bench/card

bench-find-llama:
	@$(if $(LLAMA),,$(error give a llama.cpp built with CUDA: make bench LLAMA=DIR))
	@$(call llama_require,$(wildcard $(LLAMA)/.),there is no such directory)
	@$(call llama_require,$(call llama_find,bin/llama-bench build/bin/llama-bench), \
		it has no llama-bench in bin or build/bin)
	@$(call llama_require,$(call llama_find,include/llama.h),it has no include/llama.h)
	@$(call llama_require,$(word 3,$(LLAMA_LIBRARIES)), \
		it lacks libllama.so, libggml.so or libggml-base.so in lib or build/bin)
	@:

# Rebuilt every time, because llama.h's structs change from build to build. RPATH, unlike
# RUNPATH, beats LD_LIBRARY_PATH. CUDA's libraries need only be there when it runs.
# The newest builds deprecate llama_batch, and the oldest have nothing else.
$(BUILD)/bench/logits $(BUILD)/bench/timed: $(BUILD)/%: %.c bench-find-llama
	@mkdir -p $(@D)
	$(LINK) -std=gnu11 -Wall -Wextra $(if $(WERROR),-Werror) -isystem $(call llama_find,include) \
		$(addprefix -isystem ,$(call llama_find,ggml/include)) \
		$(call llama_has,bool use_mmap,HAVE_USE_MMAP) \
		$(call llama_has,bool use_direct_io,HAVE_DIRECT_IO) \
		$(call llama_has,llama_set_adapters_lora,HAVE_SET_ADAPTERS) \
		$(call llama_has,n_outputs_max,HAVE_OUTPUTS_MAX) \
		$(call llama_has,moe_cache_size,HAVE_MOE_CACHE) -Wno-deprecated-declarations \
		$< bench/engine.c bench/settings.c bench/trace.c $(LLAMA_LIBRARIES) \
		-Wl,--disable-new-dtags,-rpath,$(dir $(call llama_library,llama)) \
		-Wl,--allow-shlib-undefined

$(BUILD)/bench/card: $(call objects,bench/card.c libshim/base/size.c)
	@mkdir -p $(@D)
	$(LINK) $^ -ldl

# On the GPU if there is one, and otherwise on the simulator.
.PHONY: bench-overhead
bench-overhead: all $(BUILD)/bench/overhead $(DEMO)
	@$(DEMO) 2>/dev/null || export LD_LIBRARY_PATH=$(BUILD)/sim; \
		$(BUILD)/greenboost run --vram 120M --log error -- $(BUILD)/bench/overhead

$(call objects,bench/overhead.c): GB_CPPFLAGS += -Itests
$(BUILD)/bench/overhead: $(call objects,bench/overhead.c $(STEP_SOURCES)) \
		$(BUILD)/tests/accel/libggml-stand-in.so $(BUILD)/tests/common.a \
		| $(BUILD)/sim/libcuda.so.1
	@mkdir -p $(@D)
	$(LINK) $^ -Wl,-rpath,'$$ORIGIN/../tests/accel' $(BUILD)/sim/libcuda.so.1 -ldl

# Needs a GPU, nbdkit and libnbd.
SWAP_MIB ?= 4096
.PHONY: bench-swap
bench-swap: all $(BUILD)/bench/swap
	scripts/bench-swap $(BUILD) $(SWAP_MIB)

$(BUILD)/bench/swap: $(call objects,bench/swap.c)
	@mkdir -p $(@D)
	$(LINK) $^ -lnbd -lpthread
