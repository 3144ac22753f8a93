# Holds the namespaces of the cluster in directory $1 until stdin closes, then removes all of it.
# The other arguments are its cgroups. The lock tells a later sweep that it is alive.
directory=$1
shift
exec 9<"$directory"
flock 9
(
    set -e
    for group; do
        mkdir -p "$group/init.scope"
        echo 0 >"$group/cgroup.procs"
    done
    exec unshare --cgroup sh -ec '
        for group; do echo 0 >"$group/init.scope/cgroup.procs"; done
        exec unshare --mount --net --pid --fork --kill-child sh "$0/init.sh" "$0" "$@"
    ' "$directory" "$@"
)
# Without this wait a failed start would take its log with it.
cat >/dev/null
sh "$directory/remove.sh" "$directory"
