"""The other side of a terminal: see `on_terminal` in common.rs."""

import fcntl
import os
import pty
import struct
import sys
import termios


def resize(terminal, rows, columns):
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))


def read():
    try:
        text = os.read(master, 4096).decode(errors="replace")
    except OSError:
        return ""
    print(text, end="", flush=True)
    return text


pid, master = pty.fork()
if pid == 0:
    resize(0, 24, 80)
    os.execvp("bash", ["bash", "-c", os.environ["COMMAND"]])
unread = ""
for turn in filter(None, os.environ["DIALOGUE"].split("|")):
    awaited, typed = turn.split("=>")
    while awaited not in unread:
        unread += read() or sys.exit(f"{awaited!r} never came")
    unread = unread[unread.index(awaited) + len(awaited) :]
    if typed == "resize":
        resize(master, 50, 132)
    else:
        os.write(master, typed.encode())
while read():
    pass
print("exit", os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
