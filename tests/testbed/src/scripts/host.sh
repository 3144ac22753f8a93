# Turns fresh namespaces into the host $2 of the cluster in directory $1, with its programs from the
# root $3 and the cgroup version $4. Prints the id of a process that holds them.
set -eu
umask 022
cluster=$1 name=$2
own=$cluster/layers/$name
mkdir -p "$own/upper" "$own/work" "$own/root"
mount -t overlay -o "lowerdir=$cluster/layers/common:$3,upperdir=$own/upper,workdir=$own/work" root "$own/root"
cd "$own/root"

bind() { mkdir -p "$1" "$2" && mount --rbind "$1" "$2"; }
for path in tmp var/tmp var/lib var/spool root; do bind "$cluster/hosts/$name/$path" $path; done
chmod 1777 tmp var/tmp
# A root made for the purpose keeps its package database.
[ "$3" = / ] || cp -a "$3/var/lib/." var/lib
mount -t tmpfs -o mode=755,nosuid,nodev run run
mkdir -m 1777 run/lock
bind "$cluster/home" home
bind "$cluster/shared" shared
bind "$cluster/log" var/log/slurm
bind "$cluster/munge" run/munge

mount -t proc -o nosuid,nodev,noexec proc proc
mount -t sysfs -o nosuid,nodev,noexec sysfs sys
if [ "$4" = v2 ]; then
    mount -t cgroup2 cgroup2 sys/fs/cgroup
else
    mount -t tmpfs -o mode=755 tmpfs sys/fs/cgroup
    for controller in devices freezer; do
        mkdir sys/fs/cgroup/$controller
        mount -t cgroup -o $controller cgroup sys/fs/cgroup/$controller
    done
fi

mount -t tmpfs -o mode=755,nosuid dev dev
for node in null:1:3 zero:1:5 full:1:7 random:1:8 urandom:1:9 tty:5:0 ptmx:5:2 fuse:10:229; do
    numbers=${node#*:}
    mknod -m 666 "dev/${node%%:*}" c "${numbers%:*}" "${numbers#*:}"
done
mkdir dev/pts dev/shm dev/mqueue
mount -t devpts -o newinstance,gid=5,mode=620,ptmxmode=000,nosuid,noexec devpts dev/pts
mount -t tmpfs -o nosuid,nodev shm dev/shm
mount -t mqueue -o nosuid,nodev,noexec mqueue dev/mqueue
ln -s /proc/self/fd dev/fd
ln -s fd/0 dev/stdin
ln -s fd/1 dev/stdout
ln -s fd/2 dev/stderr

echo "$name" | tee etc/hostname >proc/sys/kernel/hostname
read -r pid _ </proc/self/stat
pivot_root . mnt
umount --lazy /mnt
# As under systemd.
mount --make-rshared /
echo "host $pid ready"
exec sleep infinity
