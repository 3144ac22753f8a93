# Runs a machine until stdin closes, with QEMU from the root $1, the disk in the directory $2, and the
# directory $3 as the guest's /host. Then deletes $3. The machine has no network device.
unshare --mount --net --pid --fork --kill-child sh -ec '
    mount --rbind /dev "$1/dev"
    mount -t proc proc "$1/proc"
    mount --bind -o ro "$2" "$1/srv"
    mount --bind "$3" "$1/mnt"
    TMPDIR=/mnt chroot "$1" qemu-system-x86_64 -accel tcg -smp 2 -m 4096 -nodefaults -display none -no-reboot \
        -kernel /srv/kernel -initrd /srv/initrd -drive file=/srv/disk,format=raw,if=virtio,snapshot=on \
        -append "root=/dev/vda rw console=ttyS0 quiet mitigations=off panic=-1 systemd.default_timeout_start_sec=600" \
        -serial file:/mnt/console.log -serial pipe:/mnt/agent -device virtio-rng-pci \
        -virtfs local,path=/mnt,mount_tag=host,security_model=none &
    cat >/dev/null
' qemu "$@"
rm -rf --one-file-system "$3"
