# The fast path's programs. The stand-in for ggml is a library of its own, as the real one is, so
# that the shim can come between it and its callers.

STEP_SOURCES := $(addprefix tests/accel/,graph.c model.c step.c step_graph.c)
ACCEL_PROGRAMS := $(addprefix tests/accel/,attention converting disk giving kv late lending \
	own_file paths probation recapture rpc-server scratch staleness)
TEST_PROGRAMS += $(ACCEL_PROGRAMS)

$(addprefix $(BUILD)/,$(ACCEL_PROGRAMS)): $(call objects,$(STEP_SOURCES)) \
	$(BUILD)/tests/accel/libggml-stand-in.so
$(addprefix $(BUILD)/,$(ACCEL_PROGRAMS)): private override LDFLAGS += -Wl,-rpath,'$$ORIGIN'

$(BUILD)/tests/accel/libggml-stand-in.so: $(call objects,tests/accel/ggml_base.c)
	@mkdir -p $(@D)
	$(LINK) -shared -Wl,-soname,$(@F) $^

TEST_PROGRAMS += tests/accel/linked_in
$(BUILD)/tests/accel/linked_in: $(call objects,tests/accel/ggml_base.c $(STEP_SOURCES))
$(addprefix $(BUILD)/tests/,accel/linked_in scenarios/report): \
	$(call objects,tests/accel/static_ggml.c)

# The same at a fixed address, as Fedora's compiler makes programs.
test-programs: $(BUILD)/tests/accel/llama-fixed
$(BUILD)/tests/accel/llama-fixed: tests/accel/static_ggml.c $(BUILD)/tests/accel/linked_in
	$(LINK) $(GB_CPPFLAGS) -Itests $(GB_CFLAGS) -fno-pic -no-pie $< \
		$(call objects,tests/accel/linked_in.c tests/accel/ggml_base.c $(STEP_SOURCES)) \
		$(BUILD)/tests/common.a $(BUILD)/sim/libcuda.so.1 -ldl -lpthread -lm

TEST_PROGRAMS += tests/accel/products
$(BUILD)/tests/accel/products: $(BUILD)/tests/libs/blas.so
$(BUILD)/tests/accel/products: private override LDFLAGS += -Wl,-rpath,'$$ORIGIN/../libs'
