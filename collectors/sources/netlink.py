"""Opens sock_diag sockets, in our network namespace or in another process's."""

import ctypes
import fcntl
import os
import socket

SOCK_DIAG = 4  # From linux/netlink.h.
_NS_GET_USERNS = 0xB701  # From linux/nsfs.h.


def diagnostic_socket() -> socket.socket:
    return socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, SOCK_DIAG)


def diagnostic_socket_beside(pid: int) -> socket.socket | None:
    """Returns a socket in the network namespace of `pid`, or None if we may not enter it.

    We may as root, or as the owner of a rootless container. A child process makes the socket, as a
    process with threads cannot join a user namespace.
    """
    set_namespace = ctypes.CDLL(None).setns
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            if (child := os.fork()) == 0:
                try:
                    network = os.open(f"/proc/{pid}/ns/net", os.O_RDONLY)
                    if set_namespace(network, 0) == 0 or (
                        set_namespace(fcntl.ioctl(network, _NS_GET_USERNS), 0) == 0
                        and set_namespace(network, 0) == 0
                    ):
                        socket.send_fds(theirs, [b"."], [diagnostic_socket().detach()])
                finally:
                    os._exit(0)
        _, descriptors, _, _ = socket.recv_fds(ours, 1, 1)
    os.waitpid(child, 0)
    return socket.socket(fileno=descriptors[0]) if descriptors else None
