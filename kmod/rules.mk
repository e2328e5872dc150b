# The kernel module. Variables such as W=1, CC and LLVM=1 reach the kernel's build system.

KDIR ?= /lib/modules/$(shell uname -r)/build
# One for each kernel, because kbuild does not notice that KDIR has changed.
KMOD_BUILD ?= $(BUILD)/kmod/$(firstword $(shell echo '$(realpath $(KDIR))' | cksum))

KMOD_SOURCES := Kbuild VERSION include/greenboost_ioctl.h \
	$(filter-out kmod/probes.h,$(wildcard kmod/*.[ch] kmod/probes/*.c))

# kbuild writes beside the sources, so it is given a tree of links. $(call link_tree,DIR,FILES)
link_tree = mkdir -p $(1) && (cd $(1) && mkdir -p $(sort $(dir $(2))) && \
	for file in $(2); do ln -sf $(CURDIR)/$$file $$file; done && find . -xtype l -delete)

.PHONY: kmod kmod-build kmod-clean install-dkms uninstall-dkms
kmod: kmod-build
	cp $(KMOD_BUILD)/greenboost.ko greenboost.ko

kmod-build:
	@test -f $(KDIR)/Makefile || { echo "no kernel headers in $(KDIR): install your" \
		"kernel's linux-headers package, or use make kmod KDIR=DIRECTORY" >&2; exit 1; }
	@$(call link_tree,$(KMOD_BUILD),$(KMOD_SOURCES))
	$(MAKE) -C $(KDIR) M=$(abspath $(KMOD_BUILD)) modules

clean: kmod-clean
kmod-clean:
	rm -f greenboost.ko

# dkms looks only in /usr/src, whatever the prefix.
DKMS_SOURCE = $(DESTDIR)/usr/src/greenboost-$(VERSION)
# make install brings it too, for a module from make kmod. The last to be uninstalled removes it.
KMOD_RULE := kmod/60-greenboost.rules

install-dkms: check-paths
	for file in $(KMOD_SOURCES); do \
		install -D -m 644 $$file "$(DKMS_SOURCE)/$$file" || exit; done
	$(call install_template,dkms.conf,$(DKMS_SOURCE)/dkms.conf)
	install -D -m 644 -t "$(UDEV_RULES)" $(KMOD_RULE)

uninstall-dkms: check-paths
	[ . -ef "$(DKMS_SOURCE)" ] || rm -rf "$(DKMS_SOURCE)"
	[ -e "$(INSTALLED)/bin/greenboost" ] || rm -f "$(UDEV_RULES)/$(notdir $(KMOD_RULE))"
