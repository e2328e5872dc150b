# Programs that allocate and launch as PyTorch does, with stand-ins for it and for cuBLAS.

TORCH_PROGRAMS := $(addprefix tests/torch/,ipc jobs unseen)
TEST_PROGRAMS += $(TORCH_PROGRAMS)

$(addprefix $(BUILD)/,$(TORCH_PROGRAMS)): $(call objects,tests/torch/framework.c) \
	$(BUILD)/tests/libs/blas.so $(BUILD)/tests/libs/libc10_cuda.so
$(addprefix $(BUILD)/,$(TORCH_PROGRAMS)): private override LDFLAGS += -Wl,-rpath,'$$ORIGIN/../libs'
