# make arch and make rpm: the packages for Arch and Fedora, in $(BUILD)/arch and $(BUILD)/rpm.

MAKEPKG_FLAGS ?=
RPMBUILD_FLAGS ?=

# $(call prepare_package,TOOL,PACKAGE THAT HAS IT)
define prepare_package
@command -v $(1) >/dev/null || { echo "make $@ needs $(1): install $(2)" >&2; exit 1; }
rm -rf $(BUILD)/$@
+$(MAKE) DIST=$(BUILD)/$@ dist-source
endef

.PHONY: arch rpm
arch:
	$(call prepare_package,makepkg,base-devel)
	cd $(BUILD)/$@ && env -u MAKEFLAGS -u MAKELEVEL PKGDEST=$$PWD makepkg $(MAKEPKG_FLAGS)

# Without the packages of debugging data, *.rpm is what a user installs.
rpm:
	$(call prepare_package,rpmbuild,rpm-build)
	cd $(BUILD)/$@ && env -u MAKEFLAGS -u MAKELEVEL rpmbuild -bb $(RPMBUILD_FLAGS) \
		-D "_topdir $$PWD" -D "_sourcedir $$PWD" -D "_rpmdir $$PWD" \
		-D '_rpmfilename %%{NAME}-%%{VERSION}-%%{RELEASE}.%%{ARCH}.rpm' \
		-D 'debug_package %{nil}' greenboost.spec
