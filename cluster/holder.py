"""A script for a new namespace: it brings loopback up, says so, and keeps the namespace alive."""

import fcntl
import signal
import socket
import struct

SIOCSIFFLAGS = 0x8914
IFF_UP = 1

if __name__ == "__main__":
    # What `ip link set lo up` does; many machines lack `ip`.
    with socket.socket() as handle:
        fcntl.ioctl(handle, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    # Hadoop looks its own host name up, and no other name resolves in here.
    socket.sethostname("localhost")
    print("ready", flush=True)
    signal.pause()
