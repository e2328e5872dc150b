# `make` needs only a C compiler and libc. docs/development.md lists the other targets.

BUILD ?= build
CFLAGS ?= -O2 -g
# A list for -fsanitize=. Give such a build a directory of its own.
SANITIZE ?=
WERROR ?=

VERSION := $(shell cat VERSION)
GB_CPPFLAGS := -D_GNU_SOURCE -Iinclude -Ilibshim -DGB_VERSION='"$(VERSION)"'
GB_SANITIZE = $(if $(SANITIZE),-fsanitize=$(SANITIZE) -fno-sanitize-recover=all)
GB_CFLAGS = -std=gnu11 -Wall -Wextra $(if $(WERROR),-Werror) -fPIC -fvisibility=hidden \
	$(GB_SANITIZE) $(if $(SANITIZE),-DGB_CHECK_LOCKS)
LINK = $(CC) $(CFLAGS) $(GB_SANITIZE) $(LDFLAGS) -o $@

objects = $(patsubst %.c,$(BUILD)/obj/%.o,$(1))

# Sources of GPU kernels. Their PTX is committed, and embedded by the file that launches them.
KERNELS := $(shell find libshim tests -name '*_kernels.c')
SHIM_SOURCES := $(filter-out $(KERNELS),\
	$(wildcard libshim/*/*.c libshim/accel/*/*.c libshim/engines/*/*.c))
TOOL_SOURCES := $(wildcard tools/*.c tools/*/*.c)

.PHONY: all clean ptx check-ptx
all: $(BUILD)/greenboost $(BUILD)/libgreenboost_cuda.so $(BUILD)/sim/libcuda.so.1 \
	$(BUILD)/sim/libnvidia-ml.so.1

# Ubuntu, Fedora and Arch build packages with link-time optimisation. That cannot see the names
# which top-level assembly defines and uses, and the link would fail.
$(BUILD)/obj/%.o: %.c Makefile VERSION $(wildcard $(KERNELS:.c=.ptx))
	@mkdir -p $(@D)
	$(CC) $(GB_CPPFLAGS) $(CPPFLAGS) $(GB_CFLAGS) $(CFLAGS) -fno-lto -MMD -MP -c -o $@ $<

# A sanitizer's runtime calls dlsym before it is ready for instrumented code.
$(call objects,libshim/base/loader.c libshim/interpose/dlsym.c): GB_SANITIZE =

# nodelete: the driver and the program keep pointers to the hooks.
$(BUILD)/libgreenboost_cuda.so: $(call objects,$(SHIM_SOURCES))
	$(LINK) -shared -Wl,-soname,$(@F),-Bsymbolic-functions,-z,defs,-z,nodelete,-z,now $^ \
		-Wl,--as-needed -ldl -lpthread

$(BUILD)/greenboost: $(call objects,$(TOOL_SOURCES))
	$(LINK) $^ -Wl,--as-needed -ldl -lpthread

ptx:
	scripts/ptx write $(KERNELS)

check-ptx:
	scripts/ptx check $(KERNELS)

clean:
	rm -rf $(BUILD)

-include install.mk debian/rules.mk packaging/rules.mk
-include swap/rules.mk tests/sim/rules.mk tests/rules.mk examples/rules.mk bench/rules.mk
-include tools/plan/rules.mk kmod/rules.mk tests/vm/rules.mk
-include libshim/api/rules.mk python/rules.mk tests/api/rules.mk
-include $(shell find $(BUILD)/obj -name '*.d' 2>/dev/null)
