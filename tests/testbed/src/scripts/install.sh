# Installs the packages in the other arguments in the Debian root $1, and starts no service.
set -eu
cd "$1"
shift
printf '#!/bin/sh\nexit 101\n' >usr/sbin/policy-rc.d
chmod 755 usr/sbin/policy-rc.d
unshare --mount --pid --fork sh -ec '
    mount --rbind /dev dev
    mount -t proc proc proc
    mount --bind /etc/resolv.conf etc/resolv.conf
    chroot . apt-get update -qq
    DEBIAN_FRONTEND=noninteractive chroot . apt-get install -qq --no-install-recommends "$@"
' install "$@"
rm -rf usr/sbin/policy-rc.d var/cache/apt/archives/*.deb var/cache/apt/*.bin var/lib/apt/lists/* usr/share/doc/*
