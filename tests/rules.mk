# The test programs, and the targets that run them. PYTEST_ARGS is passed on to pytest.

PYTHON ?= python3
PYTEST_ARGS ?=

# Each is built from NAME.c as $(BUILD)/NAME. For more objects, add prerequisites to that.
TEST_PROGRAMS := $(basename $(wildcard tests/scenarios/*.c))
-include tests/accel/rules.mk

TEST_COMMON := $(call objects,$(wildcard tests/common/*.c) libshim/base/loader.c)

# Linked by soname and with no rpath, so the same file runs on the simulator and on a GPU.
$(addprefix $(BUILD)/,$(TEST_PROGRAMS)): $(BUILD)/%: $(BUILD)/obj/%.o $(TEST_COMMON) \
		| $(BUILD)/sim/libcuda.so.1
	@mkdir -p $(@D)
	$(LINK) $^ -Wl,--as-needed $(BUILD)/sim/libcuda.so.1 -ldl -lpthread -lm

.PHONY: test-programs
test-programs: all $(addprefix $(BUILD)/,$(TEST_PROGRAMS))

.PHONY: test-gpu
test-gpu: test-programs
	BUILD=$(BUILD) TEST_BUILDS=release TEST_GPU=1 $(PYTHON) -m pytest $(PYTEST_ARGS)
