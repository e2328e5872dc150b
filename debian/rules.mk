# make deb: the Debian packages, in $(BUILD)/deb. They are built from a copy of the tree, because
# dpkg-buildpackage writes into its source and beside it.

DEB_TREE = $(BUILD)/deb/greenboost-$(VERSION)
DEB_SOURCES := Kbuild LICENSE Makefile README.md VERSION dkms.conf install.mk pyproject.toml \
	bench debian docs examples include kmod libshim man python scripts swap tests tools

.PHONY: deb test-packages
deb:
	@command -v dpkg-buildpackage >/dev/null || \
		{ echo "make deb needs dpkg-dev: sudo apt install build-essential" >&2; exit 1; }
	rm -rf $(BUILD)/deb && mkdir -p $(DEB_TREE)
	tar -c --exclude=__pycache__ --exclude=changelog.in $(DEB_SOURCES) | tar -x -C $(DEB_TREE)
	date=$$(git log -1 --format=%cD 2>/dev/null || date -R -r VERSION) && \
		sed "s|@VERSION@|$(VERSION)|; s|@DATE@|$$date|; \
			s|@MAINTAINER@|$$(sed -n 's/^Maintainer: //p' debian/control)|" \
			debian/changelog.in >$(DEB_TREE)/debian/changelog
	cd $(DEB_TREE) && env -u MAKEFLAGS -u MAKELEVEL dpkg-buildpackage --no-sign --no-pre-clean -F

# With what takes too long for make test.
test-packages: TEST_PACKAGES := bash-completion lintian
test-packages: test-tools
	$(MAKE) $(TEST_MAKE_FLAGS) all
	TEST_SLOW=1 $(VENV_PYTEST) -n 0 tests/test_install.py tests/test_packages.py $(PYTEST_ARGS)
