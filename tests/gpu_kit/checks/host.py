"""What needs no BPF: finding the probes in the real libraries, and reading a job's stacks."""

import json

from tests.gpu_kit.kit import verify
from tests.support.paths import PROGRAMS

TIMEOUT_S = 90
NEEDS_BPF = False


def check(kit):
    with kit.job(PROGRAMS / "cuda_job.py") as job:
        yield verify("job", True, job.describe())
        checks = json.loads(kit.tracer("doctor", "--json", "--pid", job.pid).stdout)["checks"]
        planned = [c["detail"] for c in checks if (c["name"], c["status"]) == ("library", "ok")]
        for library in ("libtorch_cpu.so", "libcudart.so", "libcuda.so"):
            found = [detail for detail in planned if detail.startswith(library)]
            yield verify(library, found, "; ".join(found) or "no probe is planned")
        stacks = kit.tracer("stacks", "--pid", job.pid)
        yield verify("stacks", "cuda_job.py" in stacks.stdout, "must show cuda_job.py")
