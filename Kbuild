# SPDX-License-Identifier: GPL-2.0
# For the kernel's build system. `make kmod` and dkms both end up here.

obj-m := greenboost.o
greenboost-y := $(addprefix kmod/,buffer.o device.o lease.o main.o pool.o resize.o size.o sysfs.o)

ccflags-y := -I$(src)/include -I$(obj)/kmod
CFLAGS_kmod/main.o := -DGB_VERSION='"$(shell cat $(src)/VERSION)"'

# If kmod/probes/name.c compiles, probes.h defines GB_HAVE_NAME. Version numbers would not do,
# because distributions backport.
define filechk_probes
	for probe in $(sort $(wildcard $(src)/kmod/probes/*.c)); do \
		if $(CC) $(filter-out -Wp% -Werror,$(c_flags)) -DMODULE -fsyntax-only \
			-Werror=implicit-function-declaration $$probe 2>/dev/null; then \
			echo "#define GB_HAVE_$$(basename $$probe .c | tr a-z A-Z)"; \
		fi; \
	done
endef

$(obj)/kmod/probes.h: FORCE
	$(call filechk,probes)

$(addprefix $(obj)/,$(greenboost-y)): $(obj)/kmod/probes.h
clean-files := kmod/probes.h
