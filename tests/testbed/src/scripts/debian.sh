# Makes a Debian root in $1, with the packages listed in $3 added to release $2.
set -eu
root=$1
unshare --mount debootstrap --variant=minbase --include="$3" "$2" "$root" ${PYXIS_DEBIAN_MIRROR:-}
cd "$root"
rm -rf var/cache/apt/archives/*.deb var/cache/apt/*.bin var/lib/apt/lists/* dev/* \
    usr/share/doc/* usr/share/locale/* usr/share/man/*/*
: >etc/resolv.conf
: >etc/hostname
