# The simulated driver. Like the shim, it needs only a C compiler and libc.

SIM_SOURCES := $(wildcard tests/sim/*.c) $(KERNELS) \
	$(addprefix libshim/base/,loader.c rangemap.c size.c)

$(BUILD)/obj/tests/%.o: GB_CPPFLAGS += -Itests

# The simulator finds a kernel by its name. ThreadSanitizer is kept off device work: see work.c.
$(call objects,$(KERNELS)): GB_CFLAGS += -fvisibility=default -fno-sanitize=thread

# -Bsymbolic: like the real driver, it never calls or hands out a preloaded library's functions.
$(BUILD)/sim/libcuda.so.1: $(call objects,$(sort $(SIM_SOURCES)))
	@mkdir -p $(@D)
	$(LINK) -shared -Wl,-soname,$(@F),-Bsymbolic,-z,defs,-z,nodelete $^ \
		-Wl,--as-needed -ldl -lpthread -lm

$(BUILD)/sim/libnvidia-ml.so.1: $(call objects,$(addprefix tests/sim/,nvml/nvml.c object.c \
		settings.c shared.c) libshim/base/loader.c libshim/base/size.c)
	@mkdir -p $(@D)
	$(LINK) -shared -Wl,-soname,$(@F),-Bsymbolic,-z,defs $^ -Wl,--as-needed -ldl -lpthread
