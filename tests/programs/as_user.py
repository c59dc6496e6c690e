"""Runs a command as UID:GID, who may then read this Python even if it lies under /root."""

import os
import sys
from pathlib import Path

from tracer.api.server import confine
from tracer.linux import capabilities

user = tuple(map(int, sys.argv[1].split(":")))
os.chdir("/")
confine._become(user, [*confine._code_folders(), Path(__file__).resolve().parents[2]])
capabilities.set_capabilities(0)
os.execvp(sys.argv[2], sys.argv[2:])
