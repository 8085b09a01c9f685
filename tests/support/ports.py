"""Loopback ports for servers that start later, restart, or must stay away."""

import socket
from contextlib import contextmanager


@contextmanager
def reserved_port():
    """Give a port that refuses connections until a server binds it by number.

    A port that is merely free can go to any other process's listener or outgoing connection. This
    one is held by an accepted connection, which the system's own choices avoid and a server with
    SO_REUSEADDR may listen beside.
    """
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = listener.getsockname()
        near = socket.create_connection(address)
        far, _ = listener.accept()
    with near, far:
        yield address[1]
