# make deb: the Debian packages, in $(BUILD)/deb. They are built from a copy of the tree, because
# dpkg-buildpackage writes into its source and beside it.

DEB_TREE = $(BUILD)/deb/greenboost-$(VERSION)

.PHONY: deb
deb:
	@command -v dpkg-buildpackage >/dev/null || \
		{ echo "make deb needs dpkg-dev: sudo apt install build-essential" >&2; exit 1; }
	rm -rf $(BUILD)/deb && mkdir -p $(DEB_TREE)
	tar -c --exclude=__pycache__ --exclude=changelog.in $(SOURCE_TREE) | tar -x -C $(DEB_TREE)
	date=$$(git log -1 --format=%cD 2>/dev/null || date -R -r VERSION) && \
		sed "s|@VERSION@|$(VERSION)|; s|@DATE@|$$date|; \
			s|@MAINTAINER@|$$(sed -n 's/^Maintainer: //p' debian/control)|" \
			debian/changelog.in >$(DEB_TREE)/debian/changelog
	cd $(DEB_TREE) && env -u MAKEFLAGS -u MAKELEVEL dpkg-buildpackage --no-sign --no-pre-clean -F
