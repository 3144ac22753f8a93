# Removes the directory $1 of a cluster that has ended, and the cgroups named after it.
name=${1##*/}
for group in /sys/fs/cgroup/"$name" /sys/fs/cgroup/*/"$name"; do
    [ ! -d "$group" ] || find "$group" -depth -type d -exec rmdir {} +
done
rm -rf --one-file-system "$1"
