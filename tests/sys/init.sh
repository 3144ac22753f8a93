#!/usr/bin/busybox sh
# The first process of the emulated machine. Each result is a line that starts with "= ".
/usr/bin/busybox --install -s /usr/bin
export PATH=/usr/bin:/usr/local/bin HOME=/root PYXIS_STORE=/tmp/store
mkdir -p /proc /sys /dev /tmp /root
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs dev /dev
mount -t tmpfs tmp /tmp
for module in /modules/*; do insmod "$module"; done
echo "= $(uname -m), pages of $(awk '/KernelPageSize/ { print $2; exit }' /proc/self/smaps) kB"
sys-tests stub:: && echo "= the stub works"

mkdir -p /tmp/image/usr /tmp/image/lib /tmp/image/etc
echo other:x:7:7::/: >/tmp/image/etc/passwd
cp /lib/ld-linux-aarch64.so.1 /lib/aarch64-linux-gnu/libc.so.6 /lib/aarch64-linux-gnu/libresolv.so.2 /tmp/image/lib
cp -a /usr/bin /tmp/image/usr
seq 300000 >/tmp/image/numbers
# A pipe keeps the progress bars off the console.
(pyxis create --name box /tmp/image && pyxis export --output /tmp/box.sqsh box) 2>&1 | cat
# Only the seccomp filter lets these succeed with a single id.
pyxis start --root box sh -c 'touch /tmp/f && chown 7:7 /tmp/f && start-stop-daemon -S -c 7:7 -n none -x /usr/bin/sh -- -c "echo = ids change"'
pyxis start /tmp/box.sqsh sh -c 'echo = $(grep -c "^pyxis / overlay" /proc/mounts) overlay, $(seq 300000 | cmp - /numbers && echo the same bytes)'

mount -t tmpfs driver /proc/driver
cp -a /gpus/proc/driver/* /proc/driver
cp -a /gpus/dev/nvidia2 /gpus/dev/nvidiactl /gpus/dev/nvidia-uvm /dev
accept /usr/local/bin/pyxis && echo "= the acceptance run passes"
poweroff -f
