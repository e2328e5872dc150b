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

# The same as other compilers make it: at a fixed address, and with names that are found by offsets.
STATIC_VARIANTS := $(addprefix $(BUILD)/tests/accel/llama-,fixed relative)
$(BUILD)/tests/accel/llama-fixed: VARIANT_FLAGS := -fno-pic -no-pie
$(BUILD)/tests/accel/llama-relative: VARIANT_FLAGS := -DRELATIVE_NAMES
test-programs: $(STATIC_VARIANTS)
$(STATIC_VARIANTS): tests/accel/static_ggml.c $(BUILD)/tests/accel/linked_in
	$(LINK) $(GB_CPPFLAGS) -Itests $(GB_CFLAGS) -fno-lto $(VARIANT_FLAGS) $< \
		$(call objects,tests/accel/linked_in.c tests/accel/ggml_base.c $(STEP_SOURCES)) \
		$(BUILD)/tests/common.a $(BUILD)/sim/libcuda.so.1 -ldl -lpthread -lm

TEST_PROGRAMS += tests/accel/products
$(BUILD)/tests/accel/products: $(BUILD)/tests/libs/blas.so
$(BUILD)/tests/accel/products: private override LDFLAGS += -Wl,-rpath,'$$ORIGIN/../libs'
