# Turns the root $1/root into the files `disk`, `kernel` and `initrd` beside it.
set -eu
cd "$1/root"
echo node1 >etc/hostname
echo 127.0.0.1 localhost node1 >etc/hosts
mkdir host
printf '%s\n' '/dev/vda / ext4 defaults' 'host /host 9p trans=virtio,msize=262144' >etc/fstab
cat >etc/systemd/system/agent.service <<'END'
[Unit]
RequiresMountsFor=/host
[Service]
ExecStart=/bin/sh /host/agent.sh
OOMPolicy=continue
[Install]
WantedBy=multi-user.target
END
systemctl() { chroot . systemctl --quiet "$@"; }
systemctl enable agent
systemctl disable slurmd slurmctld nfs-server docker-registry
systemctl mask serial-getty@ttyS0 getty@tty1 systemd-logind e2scrub_reap timers.target
mv boot/vmlinuz-* ../kernel
mv boot/initrd.img-* ../initrd
cd ..
mke2fs -q -t ext4 -d root disk 8G
rm -rf --one-file-system root
