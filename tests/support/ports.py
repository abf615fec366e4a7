"""Ports for programs that are told where to listen, or that come back to where they were."""

import socket
import weakref


def reserve_port(owner):
    """A loopback port that nobody who asks for any free one is given while `owner` exists.

    The socket that holds it does not listen, so Linux lets in a server that names the port.
    """
    holder = socket.socket()
    weakref.finalize(owner, holder.close)
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    return holder.getsockname()[1]
