# Unpacks the Debian layer $2 in $1, and installs the packages in the other arguments there.
set -eu
cd "$1"
tar -xzf "$2" --numeric-owner
shift 2
unshare --mount --pid --fork sh -ec '
    mount --rbind /dev dev
    mount -t proc proc proc
    mount --bind /etc/resolv.conf etc/resolv.conf
    chroot . apt-get update -qq
    DEBIAN_FRONTEND=noninteractive chroot . apt-get install -qq --no-install-recommends "$@"
' install "$@"
rm -rf var/cache/apt/archives/*.deb var/cache/apt/*.bin var/lib/apt/lists/* usr/share/doc/*
