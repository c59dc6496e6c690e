import argparse

from benchmarks import budget, costs, daemon, every_call, importing, memory, page, start

PARTS = {
    "budget": budget.budget,
    "start": start.start,
    "every-call": every_call.every_call,
    "span": costs.span,
    "throughput": costs.throughput,
    "footprint": costs.footprint,
    "memory": memory.cost,
    "allocations": memory.reading,
    "daemon": daemon.daemon,
    "page": page.page,
    "page-memory": page.page_memory,
    "import": importing.importing,
}
USUAL_PARTS = ("budget", "start", "every-call")
WORKLOADS = ("tiny", "mlp", "distilgpt2", "resnet18", "ranks")

parser = argparse.ArgumentParser("python -m benchmarks", description="Run it as root, alone.")
parser.add_argument(
    "parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)}; default: the first three"
)
parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=WORKLOADS)
parser.add_argument("--budget", default="2", help="for `budget`; a large one tests our estimate")
parser.add_argument("--rounds", type=int, default=3)
parser.add_argument("--seconds", type=float, default=6, help="of each steady stretch")
parser.add_argument("--minutes", type=int, default=10, help="for `footprint` and `daemon`")
options = parser.parse_args()
if unknown := set(options.parts) - set(PARTS):
    parser.error(f"there is no part called {unknown.pop()}")
for part in options.parts or USUAL_PARTS:
    PARTS[part](options)
