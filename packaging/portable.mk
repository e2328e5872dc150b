# make dist: a tarball and a wheel, in $(DIST), that work on any x86-64 Linux with this glibc or a
# later one. The machine's own compiler builds them, against that glibc's headers and libraries.

OLDEST_GLIBC := 2.28
PORTABLE := $(BUILD)/portable
# The tests name their own interpreter, which has these tools already.
DIST_PYTHON ?= $(PORTABLE)/venv/bin/python
DIST_TOOLS := hatchling py-rattler

# The interpreter is a link, whose time says nothing, so a copy of the list marks the work as done.
DIST_VENV := $(if $(filter $(PORTABLE)/%,$(DIST_PYTHON)),$(PORTABLE)/venv/requirements.txt)
$(PORTABLE)/venv/requirements.txt: tests/requirements.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --disable-pip-version-check -c $< $(DIST_TOOLS)
	cp $< $@

GLIBC_PREFIX := $(abspath $(PORTABLE))/glibc-$(OLDEST_GLIBC)
PORTABLE_BUILD := $(PORTABLE)/build-$(OLDEST_GLIBC)
SYSROOT := $(GLIBC_PREFIX)/x86_64-conda-linux-gnu/sysroot
$(GLIBC_PREFIX)/installed: | $(DIST_VENV)
	$(DIST_PYTHON) packaging/conda_install.py $(@D) sysroot_linux-64=$(OLDEST_GLIBC)
	touch $@

# The caller's flags, and some compilers' defaults, could ask for a newer CPU. nbdkit's header is
# the only one that comes from this machine.
PORTABLE_SETTINGS = BUILD=$(PORTABLE_BUILD) DIST=$(DIST) SANITIZE= \
	CC='$(CC) --sysroot=$(SYSROOT) -B$(SYSROOT)/usr/lib64' \
	CPPFLAGS='-idirafter /usr/include -U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=2' \
	CFLAGS='-O2 -march=x86-64 -fstack-protector-strong' LDFLAGS=-Wl,-z,relro \
	DIST_PYTHON=$(DIST_PYTHON) SOURCE_DATE_EPOCH=$(RELEASE_TIME)

.PHONY: dist-binaries dist-programs check-nbdkit
dist: check-nbdkit $(GLIBC_PREFIX)/installed | $(DIST_VENV)
	$(MAKE) $(PORTABLE_SETTINGS) dist-binaries

# The tests run these beside the products, on that glibc.
dist-programs: $(GLIBC_PREFIX)/installed
	$(MAKE) $(PORTABLE_SETTINGS) $(addprefix $(PORTABLE_BUILD)/,examples/demo tests/scenarios/lookup)

check-nbdkit:
	@[ -n "$(HAVE_NBDKIT)" ] || { echo "make dist needs nbdkit's header for the swap server:" \
		"install nbdkit-plugin-dev, or on Fedora nbdkit-devel" >&2; exit 1; }

# The tarball is /usr/local as make install would fill it, and works wherever it is unpacked.
TARBALL := $(RELEASE)-linux-x86_64
STAGE = $(BUILD)/stage
STAGED = $(STAGE)/$(TARBALL)
UNINSTALLER := lib/greenboost/uninstall.sh
TARBALL_PATHS := PREFIX=/usr/local LIBDIR=/usr/local/lib/greenboost \
	PKGCONFIGDIR=/usr/local/lib/pkgconfig
# This prints a target's commands. make would run a line that had $(MAKE) in it even under -n.
COMMANDS_OF := env -u MAKEFLAGS $(MAKE) --dry-run --no-print-directory

dist-binaries: all python
	rm -rf $(STAGE)
	$(MAKE) $(TARBALL_PATHS) DESTDIR=$(STAGE) install
	mv $(STAGE)/usr/local $(STAGED)
	sed -i 's|^prefix=.*|prefix=$${pcfiledir}/../..|; s|=/usr/local|=$${prefix}|' \
		$(STAGED)/lib/pkgconfig/greenboost.pc
	install -m 644 -t $(STAGED)/share/doc/greenboost CHANGELOG.md LICENSE
	install -t $(STAGED) packaging/install.sh
	$(COMMANDS_OF) $(TARBALL_PATHS) DESTDIR='$$$$DESTDIR' uninstall >$(STAGE)/uninstall
	sed '/^# make uninstall/r $(STAGE)/uninstall' packaging/uninstall.sh >$(STAGED)/$(UNINSTALLER)
	chmod 755 $(STAGED)/$(UNINSTALLER)
	mkdir -p $(DIST)
	$(ARCHIVE) -f $(DIST)/$(TARBALL).tar.gz -C $(STAGE) $(TARBALL)
	env -u MAKEFLAGS WHEEL_PLATFORM=manylinux_$(subst .,_,$(OLDEST_GLIBC))_x86_64 \
		$(DIST_PYTHON) -m hatchling build --target wheel --directory $(DIST)
