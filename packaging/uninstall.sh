#!/bin/sh
# Removes what the tarball's install.sh has put into /usr/local.
set -eu

DESTDIR=${DESTDIR:-}
home=$DESTDIR/usr/local/lib/greenboost
if [ "$(realpath "$0")" != "$(realpath -m "$home/uninstall.sh")" ]; then
	echo "uninstall.sh: this copy is not installed, so just delete its directory" >&2
	exit 1
elif [ ! -w "$home" ]; then
	echo "uninstall.sh: cannot write in $home: use sudo" >&2
	exit 1
fi

# make uninstall does the same, and make dist puts its commands here.

rm "$home/uninstall.sh"
rmdir "$home"
