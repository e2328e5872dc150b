# Programs that allocate and launch as PyTorch does, with stand-ins for it and for cuBLAS.

TORCH_PROGRAMS := $(addprefix tests/torch/,ipc jobs twins unseen)
TORCH_LIBRARIES := blas libc10_cuda libcudart_stand_in libtorch_cuda libtorch_python
TEST_PROGRAMS += $(TORCH_PROGRAMS)

$(addprefix $(BUILD)/,$(TORCH_PROGRAMS)): $(call objects,tests/torch/framework.c) \
	$(patsubst %,$(BUILD)/tests/libs/%.so,$(TORCH_LIBRARIES))
$(addprefix $(BUILD)/,$(TORCH_PROGRAMS)): private override LDFLAGS += -Wl,-rpath,'$$ORIGIN/../libs'
