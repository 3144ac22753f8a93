# Runs in the guest. For each line `NUMBER USER` on the second serial port, it runs /host/commands/NUMBER
# as that user, and leaves the output and then the exit status beside it.
exec </dev/ttyS1
stty -echo
touch /host/booted
while read -r number user; do
    (
        command=/host/commands/$number
        home=$(getent passwd "$user" | cut -d: -f6)
        setpriv --init-groups --reuid "$user" --regid "$user" env -i -C / HOME="$home" USER="$user" \
            PATH=/usr/sbin:/usr/bin bash --norc -ec "cd; $(cat "$command")" >>"$command.out" 2>>"$command.err"
        echo $? >"$command.status"
    ) </dev/null &
done
