#!/bin/sh
# Copies the unpacked tarball into /usr/local, where sudo, systemd, udev and man find it.
# usage: sudo ./install.sh
set -eu
umask 022

fail() {
	echo "install.sh: $1" >&2
	exit 1
}

[ $# = 0 ] || fail "it takes no arguments. To use another place, just move this directory there."
target=${DESTDIR:-}/usr/local
mkdir -p "$target"
[ -w "$target" ] || fail "cannot write in $target: use sudo"
target=$(realpath "$target")
cd "$(dirname "$0")"
[ -x bin/greenboost ] || fail "it belongs in the unpacked tarball. In the source, use make install."

# A library that is in use must be replaced, because writing into it would crash its users. Only
# files are named, so that a directory of /usr/local keeps its mode and may be a link.
find bin include lib share ! -type d | while read -r file; do
	if [ -L "$file" ]; then
		mkdir -p "$target/${file%/*}"
		ln -sfT "$(readlink "$file")" "$target/$file"
	elif [ -x "$file" ]; then
		install -D -m 755 "$file" "$target/$file"
	else
		install -D -m 644 "$file" "$target/$file"
	fi
done
echo "GreenBoost is installed. Next, run greenboost doctor."
echo "To remove it, run sudo /usr/local/lib/greenboost/uninstall.sh."
