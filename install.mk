# make install and make uninstall. DESTDIR goes before every path, and into no file.

PREFIX ?= /usr/local
LIBDIR ?= $(PREFIX)/lib
PKGCONFIGDIR ?= $(LIBDIR)/pkgconfig

INSTALLED = $(DESTDIR)$(PREFIX)
INSTALLED_LIB = $(DESTDIR)$(LIBDIR)
UDEV_RULES = $(INSTALLED)/lib/udev/rules.d
SWAP_UNITS := $(notdir $(wildcard swap/*.service))
DOCDIR = $(PREFIX)/share/doc/greenboost

# $(call install_template,SOURCE,TARGET)
install_template = sed 's|@BINDIR@/greenboost|"$(PREFIX)/bin/greenboost"|; s|@PREFIX@|$(PREFIX)|; \
	s|@LIBDIR@|$(LIBDIR)|; s|@VERSION@|$(VERSION)|' $(1) | install -D -m 644 /dev/stdin "$(2)"

# These mean something to the shell, sed, systemd, pkg-config, the linker or the loader.
UNSAFE := " ' ` \ $$ % & | \# , : ;
check_path = $(if $(filter /%,$(firstword $($(1)))),,$(error $(1)=$($(1)) must start with /)) \
	$(foreach sign,$(UNSAFE),$(if $(findstring $(sign),$($(1))),$(error $(1) cannot contain $(sign))))

.PHONY: install uninstall check-paths check-unused
check-paths:
	@:$(foreach name,PREFIX LIBDIR PKGCONFIGDIR,$(call check_path,$(name)))

# The command looks for its libraries beside itself and in ../lib. So with another LIBDIR it goes
# there too, behind a link: no path is compiled in, and the whole tree can be moved.
install: check-paths all
	install -D -m 644 -t "$(INSTALLED_LIB)" $(BUILD)/libgreenboost_cuda.so \
		$(if $(HAVE_NBDKIT),$(SWAP_PLUGIN))
	install -d "$(INSTALLED)/bin"
	if [ "$(INSTALLED)/bin/../lib" -ef "$(INSTALLED_LIB)" ] || \
		[ "$(INSTALLED)/bin" -ef "$(INSTALLED_LIB)" ]; then \
		install -t "$(INSTALLED)/bin" $(BUILD)/greenboost; \
	else \
		install -T $(BUILD)/greenboost "$(INSTALLED_LIB)/greenboost" && \
		ln -sfrT "$(INSTALLED_LIB)/greenboost" "$(INSTALLED)/bin/greenboost"; \
	fi
	install -D -m 644 -t "$(UDEV_RULES)" swap/60-greenboost-swap.rules $(KMOD_RULE)
	for unit in $(SWAP_UNITS); do \
		$(call install_template,swap/$$unit,$(INSTALLED)/lib/systemd/system/$$unit) || exit; done
	install -D -m 644 -t "$(DESTDIR)$(DOCDIR)" README.md
	install -D -m 644 -t "$(DESTDIR)$(DOCDIR)/docs" $(wildcard docs/*.*)
	install -D -m 644 -t "$(DESTDIR)$(DOCDIR)/examples" $(wildcard examples/*.c examples/*.py)
	scripts/install-help $(BUILD)/greenboost "$(INSTALLED)/share" "$(DOCDIR)"

# Afterwards nothing could undo these, and an enabled unit that is missing would prevent suspend.
ETC_UNITS = "$(DESTDIR)/etc/systemd/system"
check-unused: check-paths
	@! grep -qsF "$(LIBDIR)/libgreenboost_cuda.so" $(ETC_UNITS)/ollama.service.d/greenboost.conf || \
		{ echo "ollama still uses it: sudo greenboost disable ollama" >&2; exit 1; }
	@! find $(ETC_UNITS) -lname "$(PREFIX)/lib/systemd/system/greenboost-*" 2>/dev/null | grep -q . || \
		{ echo "swap still uses it: sudo systemctl disable --now greenboost-swap" >&2; exit 1; }
	@[ ! -e "$(DESTDIR)/run/greenboost-swap/wish" ] || \
		{ echo "swap is on: sudo greenboost swap off" >&2; exit 1; }

uninstall: check-unused
	[ -d "$(INSTALLED_LIB)/greenboost" ] || rm -f "$(INSTALLED_LIB)/greenboost"
	rm -f "$(INSTALLED)/bin/greenboost" "$(UDEV_RULES)/60-greenboost-swap.rules" \
		"$(INSTALLED_LIB)/libgreenboost_cuda.so" "$(INSTALLED_LIB)/$(notdir $(SWAP_PLUGIN))" \
		$(foreach unit,$(SWAP_UNITS),"$(INSTALLED)/lib/systemd/system/$(unit)") \
		"$(INSTALLED)/share/man/man1/greenboost.1" "$(INSTALLED)/share/man/man1/"greenboost-*.1 \
		"$(INSTALLED)/share/bash-completion/completions/greenboost" \
		"$(INSTALLED)/share/zsh/site-functions/_greenboost"
	rm -rf "$(DESTDIR)$(DOCDIR)"
	[ -e "$(DKMS_SOURCE)" ] || rm -f "$(UDEV_RULES)/$(notdir $(KMOD_RULE))"
