# The first process of the cluster in directory $1. When it ends, the kernel ends all the others.
set -eu
cd "$1"
shift
ip link set lo up
# Slurm resolves names with AI_ADDRCONFIG, which does not count 127.0.0.1 as an address.
ip address add 127.0.1.1/8 dev lo
for group; do
    [ -e "$group/cgroup.controllers" ] || continue
    for controller in $(cat "$group/cgroup.controllers"); do
        echo "+$controller" >"$group/cgroup.subtree_control"
    done
done
# An overlay's layers may not lie inside one another, so the hosts' own cannot be on the disk.
mount -t tmpfs -o mode=755 tmpfs layers
# This /proc is still the machine's, so it gives the id that the test process knows us by.
read -r pid _ </proc/self/stat
echo "$pid" >pid
# While it waits for a child the shell reaps orphans too.
cat >/dev/null
# A frozen process cannot die.
find "$@" -name freezer.state -exec sh -c 'echo THAWED >"$0"' {} \;
