"""Run by the system's Python, the only one that can import bcc: C in, instructions out.

It stands alone, and its 120 MB go when it exits.
"""

import json
import sys


def main() -> None:
    from bcc import BPF, __version__

    request = json.load(sys.stdin)
    module = BPF(text=request["source"], cflags=request["flags"])
    code = {
        kind: {name: module.dump_func(name).hex() for name in request[kind]}
        for kind in ("programs", "subprograms")
    }
    json.dump({"compiler": f"bcc {__version__}", **code}, sys.stdout)


if __name__ == "__main__":
    main()
