# Installs the packages in $2 in the new Debian root $1, from the release $3 and any further ones.
set -eu
root=$1 packages=$2 release=$3
shift 2
for source; do
    echo "deb ${PYXIS_DEBIAN_MIRROR:-http://deb.debian.org/debian} $source main"
done | unshare --mount mmdebstrap --quiet --variant=apt --skip=check/empty --include="$packages" \
    --aptopt='Acquire::Check-Valid-Until "false"' --dpkgopt=force-unsafe-io \
    --dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/locale/*' \
    "$release" "$root" -
: >"$root/etc/resolv.conf"
