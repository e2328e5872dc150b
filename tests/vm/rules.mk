# The module's tests, which run in QEMU. kernels.py says what the kernels are.

VM_KERNELS := 6.1 6.12
VM_PROGRAMS := $(patsubst %.c,$(BUILD)/%,$(filter-out %/pool.c,$(wildcard tests/vm/*.c)))

$(BUILD)/obj/tests/vm/%.o: GB_CPPFLAGS += -Iinclude -Itests
$(VM_PROGRAMS): $(BUILD)/%: $(BUILD)/obj/%.o $(call objects,tests/vm/pool.c tests/common/check.c)
	@mkdir -p $(@D)
	$(LINK) $^ -lpthread

.PHONY: vm-ready vm-modules test-vm test-vm-newest test-vm-debug

# Called by kernels.py, once for each kernel.
PEER_BUILD = $(abspath $(KMOD_BUILD)/../peer)
vm-modules: kmod-build
	mkdir -p $(PEER_BUILD) && ln -sf $(abspath $(wildcard tests/vm/peer/*)) $(PEER_BUILD)
	$(MAKE) -C $(KDIR) M=$(PEER_BUILD) GREENBOOST=$(abspath $(KMOD_BUILD)) modules

vm-ready: $(addprefix vm-kernel-,$(VM_KERNELS)) $(VM_PROGRAMS)

# The tests would do this themselves, but one worker would wait for another.
vm-kernel-%:
	BUILD=$(BUILD) $(BUILD)/venv/bin/python -m tests.vm.kernels $*

test-vm-newest: VM_KERNELS := 7.x
test-vm-debug: VM_KERNELS := debug
test-vm-debug: TEST_PACKAGES := bc bison flex libelf-dev
test-vm test-vm-newest test-vm-debug: test-tools
	$(MAKE) $(TEST_MAKE_FLAGS) VM_KERNELS="$(VM_KERNELS)" vm-ready test-programs
	TEST_KERNELS="$(VM_KERNELS)" $(VENV_PYTEST) tests/test_vm.py $(PYTEST_ARGS)
