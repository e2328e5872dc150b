# The test programs, and the targets that run them. PYTEST_ARGS is passed on to pytest.

PYTHON ?= python3
PYTEST_ARGS ?=
# What make test-gpu runs: the default backend, and --backend memfd.
GPU_BUILDS ?= release memfd

# Each is built from NAME.c as $(BUILD)/NAME. For more objects, add prerequisites to that.
TEST_PROGRAMS := $(basename $(wildcard tests/scenarios/*.c))
-include tests/accel/rules.mk tests/torch/rules.mk

$(BUILD)/tests/scenarios/loading: $(BUILD)/tests/accel/libggml-stand-in.so
$(BUILD)/tests/scenarios/loading: private override LDFLAGS += -Wl,-rpath,'$$ORIGIN/../accel'

# An archive, so that a program which calls no CUDA function is not linked to the driver.
$(BUILD)/tests/common.a: $(call objects,$(wildcard tests/common/*.c) libshim/base/loader.c)
	@mkdir -p $(@D)
	rm -f $@ && $(AR) rcs $@ $^

# Linked by soname and with no rpath, so the same file runs on the simulator and on a GPU.
$(addprefix $(BUILD)/,$(TEST_PROGRAMS)): $(BUILD)/%: $(BUILD)/obj/%.o $(BUILD)/tests/common.a \
		| $(BUILD)/sim/libcuda.so.1
	@mkdir -p $(@D)
	$(LINK) $^ $(BUILD)/tests/common.a -Wl,--as-needed $(BUILD)/sim/libcuda.so.1 \
		-ldl -lpthread -lm

TEST_LIBRARIES := $(patsubst %.c,$(BUILD)/%.so,$(wildcard tests/libs/*.c))
$(TEST_LIBRARIES): $(BUILD)/%.so: $(BUILD)/obj/%.o
	@mkdir -p $(@D)
	$(LINK) -shared -Wl,-soname,$(@F) $^ -ldl -lpthread

UNIT_PROGRAMS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/unit/*.c))
$(BUILD)/tests/unit/eviction: $(call objects,$(filter libshim/accel/%,$(KERNELS)))
$(BUILD)/tests/unit/scan: $(call objects,libshim/tiers/move_kernels.c)
$(UNIT_PROGRAMS): $(BUILD)/%: $(BUILD)/obj/%.o $(BUILD)/obj/shim.a
	@mkdir -p $(@D)
	$(LINK) $^ -lcmocka -lm -ldl -lpthread

.PHONY: test test-gpu lint test-programs unit-programs test-tools
test-programs: all $(addprefix $(BUILD)/,$(TEST_PROGRAMS)) $(TEST_LIBRARIES)
unit-programs: $(UNIT_PROGRAMS)

test-tools:
	PYTHON=$(PYTHON) scripts/test-tools $(BUILD)/venv $(TEST_PACKAGES)

# One job for each core, unless the caller has chosen.
TEST_MAKE_FLAGS = --silent --no-print-directory $(if $(filter -j%,$(MAKEFLAGS)),,-j$(shell nproc))
VENV_PYTEST = BUILD=$(BUILD) $(BUILD)/venv/bin/python -m pytest -n auto --maxprocesses 8

# In a make of its own, which sees the headers that have just been installed.
test: test-tools
	$(MAKE) $(TEST_MAKE_FLAGS) vm-ready test-programs unit-programs
	$(MAKE) $(TEST_MAKE_FLAGS) BUILD=$(BUILD)/asan SANITIZE=address,undefined \
		test-programs unit-programs
	$(MAKE) $(TEST_MAKE_FLAGS) BUILD=$(BUILD)/tsan SANITIZE=thread test-programs
	TEST_BUILDS="release asan tsan memfd asan-memfd" $(VENV_PYTEST) $(PYTEST_ARGS)

lint: test-tools
	ANALYSER_NODES=225000 $(VENV_PYTEST) tests/test_lint.py $(PYTEST_ARGS)

# Installs nothing: a GPU host needs only a compiler, make and pytest.
test-gpu:
	$(MAKE) $(TEST_MAKE_FLAGS) test-programs
	BUILD=$(BUILD) TEST_BUILDS="$(GPU_BUILDS)" TEST_GPU=1 $(PYTHON) -m pytest $(PYTEST_ARGS)

include tests/rooted/rules.mk
