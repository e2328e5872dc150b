# What a release consists of. debian/rules.mk has make deb.

SOURCE_TREE := .ci .clang-format .clang-tidy .gitignore CHANGELOG.md Kbuild LICENSE Makefile \
	README.md VERSION dkms.conf install.mk pyproject.toml bench debian docs examples include \
	kmod libshim man packaging python scripts swap tests tools

DIST ?= $(BUILD)/dist
RELEASE := greenboost-$(VERSION)
RELEASE_TIME = $(or $(SOURCE_DATE_EPOCH),\
	$(shell git log -1 --format=%ct 2>/dev/null || date -r VERSION +%s))
# Nothing of the builder's account or clock gets into an archive.
ARCHIVE = tar -cz --sort=name --owner=0 --group=0 --numeric-owner --mode=a+rX,go-w \
	--mtime=@$(RELEASE_TIME)

.PHONY: dist dist-source test-packages
dist: dist-source

# The source, and the recipes for makepkg and rpmbuild that go with it.
dist-source:
	mkdir -p $(DIST)
	$(ARCHIVE) -f $(DIST)/$(RELEASE).tar.gz --exclude=__pycache__ \
		--transform='s|^|$(RELEASE)/|S' $(SOURCE_TREE)
	sum=$$(sha256sum <$(DIST)/$(RELEASE).tar.gz) && for name in PKGBUILD greenboost.spec; do \
		sed "s|@VERSION@|$(VERSION)|; s|@SHA256@|$${sum%% *}|" packaging/$$name \
			>$(DIST)/$$name || exit; done
	cp packaging/greenboost.install $(DIST)

include packaging/portable.mk packaging/distributions.mk

# With what takes too long for make test.
test-packages: TEST_PACKAGES := bash-completion libarchive-tools lintian makepkg \
	pacman-package-manager rpm
test-packages: test-tools
	$(MAKE) $(TEST_MAKE_FLAGS) all
	TEST_SLOW=1 $(VENV_PYTEST) -n 0 tests/test_install.py tests/test_packages.py \
		tests/test_dist.py tests/test_distributions.py $(PYTEST_ARGS)
