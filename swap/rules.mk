# The server of greenboost swap, an nbdkit plugin. `make` builds it if nbdkit's header is there.

SWAP_PLUGIN := $(BUILD)/nbdkit-greenboost-plugin.so
HAVE_NBDKIT := $(shell $(CC) $(CPPFLAGS) -E -include nbdkit-plugin.h -x c /dev/null >/dev/null 2>&1 \
	&& echo yes)

all: $(if $(HAVE_NBDKIT),$(SWAP_PLUGIN))

# nodelete: the driver's threads outlive nbdkit's use of the plugin.
$(SWAP_PLUGIN): $(call objects,$(wildcard swap/*.c) \
		$(addprefix libshim/base/,config.c file.c loader.c options.c program.c shortage.c size.c) \
		libshim/budget/headroom.c libshim/cuda/driver.c libshim/host/pci.c)
	$(LINK) -shared -Wl,-z,nodelete,-z,now $^ -Wl,--as-needed -ldl -lpthread
