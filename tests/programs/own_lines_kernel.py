"""Runs three cells in a real Jupyter kernel."""

import os
import sys

from jupyter_client.manager import KernelManager

manager = KernelManager(transport="ipc", ip=os.path.join(sys.argv[1], "kernel"))
manager.start_kernel()
try:
    client = manager.client()
    client.start_channels()
    client.wait_for_ready(120)
    for cell in ("import time", "def pause():\n    time.sleep(1)\n", "x = 1\n\npause()"):
        client.execute_interactive(cell)
finally:
    manager.shutdown_kernel(now=True)
