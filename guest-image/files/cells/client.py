"""Passes one request from the host to a context's server, and copies the replies to stdout.

The host sends this program and then the request on stdin, so a guest needs nothing but Python and ipykernel. Killing
this process closes its connection, which is what interrupts a cell.
"""

from __future__ import annotations

import json
import os
import socket
import struct
import sys

# An abstract name is taken atomically, and is given up when its server dies.
PREFIX = f"outkey-code/{os.getuid()}/"


def say(**reply: object) -> None:
    print(json.dumps(reply), flush=True)


def connect(name: str) -> socket.socket | None:
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.connect(f"\0{PREFIX}{name}")
    except ConnectionRefusedError:
        return None
    _, uid, _ = struct.unpack("3i", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    if uid != os.getuid():
        sys.exit(f"another account holds the name of the context {name}")
    return connection


def list_contexts() -> set[str]:
    with open("/proc/net/unix", errors="replace") as table:
        paths = [line.split()[-1] for line in table]
    return {path[len(PREFIX) + 1 :] for path in paths if path.startswith(f"@{PREFIX}")}


def start_server(name: str, cwd: str, source: str) -> None:
    import subprocess

    with socket.socket(socket.AF_UNIX) as listener:
        try:
            listener.bind(f"\0{PREFIX}{name}")
        except OSError:
            # Another request is starting the same context.
            return
        listener.listen(128)
        # It starts in the root folder, so that no file of the user's stands in for a module that it imports.
        loader = "import sys; exec(sys.stdin.buffer.read())"
        server = subprocess.Popen(
            [sys.executable, "-c", loader, name, cwd, str(listener.fileno())],
            cwd="/",
            pass_fds=[listener.fileno()],
            start_new_session=True,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
    server.stdin.write(source.encode())
    server.stdin.close()


def open_context(request: dict) -> socket.socket | None:
    import time

    if len(list_contexts()) >= request["maxContexts"]:
        return say(type="failure", cause="too_many_contexts")
    cwd = os.path.abspath(request.get("cwd") or ".")
    if not os.path.isdir(cwd):
        return say(type="failure", cause="no_folder")
    while not (connection := connect(request["context"])):
        start_server(request["context"], cwd, request["server"])
        time.sleep(0.01)
    return connection


def relay(connection: socket.socket, request: dict) -> None:
    with connection:
        connection.sendall(json.dumps(request).encode() + b"\n")
        while data := connection.recv(65536):
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()


def main() -> None:
    request = json.load(sys.stdin.buffer)
    if request["op"] == "list":
        for connection in filter(None, map(connect, sorted(list_contexts()))):
            relay(connection, {"op": "describe"})
        return say(type="done")
    connection = connect(request["context"])
    if not connection and not request["creates"]:
        return say(type="failure", cause="no_context")
    if connection := connection or open_context(request):
        say(type="accepted")
        # The host gives this process the sandbox's variables and placeholders, as they are now.
        relay(connection, {**request, "server": None, "sandboxEnv": dict(os.environ)})


main()
