"""Stands in for inetd: runs the command in its arguments for each connection to a loopback port.

It announces itself as the server does, passes on the signals that stop it, and exits with status 0
only if every command did.
"""

import os
import select
import signal
import socket
import subprocess
import sys

STOPS = {signal.SIGTERM, signal.SIGINT}

signals, writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
signal.set_wakeup_fd(writer)
for stop in STOPS:
    signal.signal(stop, lambda *_: None)

children = []
with socket.create_server(("127.0.0.1", 0)) as listener:
    port = listener.getsockname()[1]
    os.write(2, f"highwater: serving through inetd on http://127.0.0.1:{port}/\n".encode())
    while signals not in select.select([signals, listener], [], [])[0]:
        with listener.accept()[0] as connection:
            children.append(subprocess.Popen(sys.argv[1:], stdin=connection))

stop = os.read(signals, 1)[0]
for child in children:
    child.send_signal(stop)
sys.exit(any([child.wait() for child in children]))
