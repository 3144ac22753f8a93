# Runs the user's configuration script and the hooks in one shell, so that they share what the script sets.
# Arguments: the script, the number of hooks, the hooks, and the container's command.
set -euo pipefail
shopt -s lastpipe
readonly _script=$1 _hooks=("${@:3:$2}") _output=$ENROOT_RUNTIME_PATH _first_directory=$PWD
shift $((2 + $2))

source "$ENROOT_LIBRARY_PATH/common.sh"
source "$_script"

if declare -F environ >/dev/null; then environ >>"$ENROOT_ENVIRON"; fi
for _hook in ${_hooks[@]+"${_hooks[@]}"}; do
    "$_hook" </dev/null >&2 || common::err "the hook $_hook failed (exit status: $?)"
done
if declare -F hooks >/dev/null; then hooks >&2; fi
if declare -F mounts >/dev/null; then mounts >"$_output/mounts"; fi
if [ "$PWD" != "$_first_directory" ]; then ln -s "$PWD" "$_output/directory"; fi
if declare -F rc >/dev/null; then { declare -f rc; echo 'rc "$@"'; } >"$_output/rc"; fi
