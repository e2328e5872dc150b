# libgreenboost.so, the library of include/greenboost.h.

API_SONAME := libgreenboost.so.1
API_LIBRARY := $(BUILD)/$(API_SONAME)
API_HEADERS := greenboost.h greenboost_ioctl.h

all: $(BUILD)/libgreenboost.so

# It is of no use without the shim's library, which it loads at the first call.
$(API_LIBRARY): $(call objects,libshim/api/client/greenboost.c) libshim/api/client/greenboost.map \
		| $(BUILD)/libgreenboost_cuda.so
	$(LINK) -shared -Wl,-soname,$(@F),--version-script,$(filter %.map,$^),-z,defs,-z,now \
		$(filter %.o,$^) -Wl,--as-needed -ldl

$(BUILD)/libgreenboost.so: $(API_LIBRARY)
	ln -sf $(API_SONAME) $@

.PHONY: install-api uninstall-api
install: install-api
uninstall: uninstall-api

install-api: check-paths all
	install -D -m 644 -t "$(INSTALLED)/include" $(addprefix include/,$(API_HEADERS))
	install -D -m 644 -t "$(INSTALLED_LIB)" $(API_LIBRARY)
	ln -sf $(API_SONAME) "$(INSTALLED_LIB)/libgreenboost.so"
	$(call install_template,libshim/api/client/greenboost.pc.in,$(DESTDIR)$(PKGCONFIGDIR)/greenboost.pc)

uninstall-api: check-unused
	rm -f $(foreach header,$(API_HEADERS),"$(INSTALLED)/include/$(header)") \
		"$(INSTALLED_LIB)/$(API_SONAME)" "$(INSTALLED_LIB)/libgreenboost.so" \
		"$(DESTDIR)$(PKGCONFIGDIR)/greenboost.pc"
