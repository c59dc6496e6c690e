"""Serves one file over FUSE, in a mount namespace of its own: a double of a network file system.

Run it under `unshare -m`. While it is stopped, every use of the file hangs.
"""

import ctypes
import errno
import os
import struct
import sys
from pathlib import Path

LOOKUP, FORGET, GETATTR, OPEN, READ, RELEASE, INIT, INTERRUPT, FORGET_MANY = (
    1, 2, 3, 14, 15, 18, 26, 36, 42
)  # fmt: skip
ROOT, FILE = 1, 2

content, folder = Path(sys.argv[1]).read_bytes(), sys.argv[2]


def attributes(node):
    size, mode = (0, 0o40755) if node == ROOT else (len(content), 0o100755)
    return struct.pack("6Q10I", node, size, *[0] * 7, mode, 1, 0, 0, 0, 4096, 0)


def answer(operation, node, body):
    """Nothing is valid for any time, so the kernel asks again at each use."""
    if operation == INIT:
        return struct.pack("4I2HI", 7, 22, 1 << 17, 0, 0, 0, 4096)
    if operation == LOOKUP:
        return struct.pack("4Q2I", FILE, 0, 0, 0, 0, 0) + attributes(FILE)
    if operation == GETATTR:
        return bytes(16) + attributes(node)
    if operation == READ:
        _, offset, size = struct.unpack_from("2QI", body)
        return content[offset : offset + size]
    return {OPEN: bytes(16), RELEASE: b""}.get(operation)


device = os.open("/dev/fuse", os.O_RDWR)
options = f"fd={device},rootmode=40000,user_id=0,group_id=0,allow_other".encode()
assert not ctypes.CDLL(None).mount(b"double", os.fsencode(folder), b"fuse", 0, options)
print(os.getpid(), flush=True)
while True:
    request = os.read(device, 1 << 18)
    _, operation, number, node = struct.unpack_from("2I2Q", request)
    if operation not in (FORGET, INTERRUPT, FORGET_MANY):
        reply = answer(operation, node, request[40:])
        error, reply = (-errno.ENOSYS, b"") if reply is None else (0, reply)
        os.write(device, struct.pack("IiQ", 16 + len(reply), error, number) + reply)
