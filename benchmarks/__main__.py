import argparse

from benchmarks import costs, daemon, page, slowdown

PARTS = {
    "budget": slowdown.budget,
    "every-call": slowdown.every_call,
    "span": costs.span,
    "throughput": costs.throughput,
    "latency": costs.latency,
    "footprint": costs.footprint,
    "daemon": daemon.daemon,
    "page": page.page,
}

parser = argparse.ArgumentParser("python -m benchmarks", description="Run it as root, alone.")
parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)}; default: all")
parser.add_argument(
    "--workloads", nargs="+", choices=slowdown.WORKLOADS, default=slowdown.WORKLOADS
)
parser.add_argument("--rounds", type=int, default=15)
parser.add_argument("--seconds", type=float, default=4, help="of each way in a `budget` round")
parser.add_argument("--threads", type=int, default=1, help="for PyTorch")
parser.add_argument("--minutes", type=int, default=10, help="for `footprint` and `daemon`")
options = parser.parse_args()
if unknown := set(options.parts) - set(PARTS):
    parser.error(f"there is no part called {unknown.pop()}")
for part in options.parts or PARTS:
    PARTS[part](options)
