# Runs the registry configured in directory $1, through the command in the other arguments, until
# stdin closes. Then deletes the directory. The script is a process group of its own.
directory=$1
shift
{
    "$@" docker-registry serve "$directory/config.yml"
    echo "the server ended" >&2
} &
read -r _
trap '' TERM
kill -TERM 0
wait
rm -rf "$directory"
