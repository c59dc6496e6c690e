"""Runs a command in a network of its own, since torchrun's store listens on every interface."""

import ctypes
import fcntl
import os
import socket
import struct
import sys

CLONE_NEWNET, SIOCSIFFLAGS, IFF_UP = 0x40000000, 0x8914, 1

if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWNET):
    sys.exit(os.strerror(ctypes.get_errno()))
with socket.socket() as handle:
    fcntl.ioctl(handle, SIOCSIFFLAGS, struct.pack("16sh22x", b"lo", IFF_UP))
os.execvp(sys.argv[1], sys.argv[1:])
