"""The GPU kit: one archive that checks the tracer on a machine with a GPU and no network.

A file in checks/ is a check. It runs in a process of its own, and has:

    TIMEOUT_S = 60
    NEEDS_BPF = True

    def check(kit):
        with kit.job(PROGRAMS / "cuda_job.py") as job, kit.attached(job, "linear") as tracer:
            job.linear()
        yield compare("launches", len(tracer.recording.spans("launch")), 2)

It may use tests/support, tests/programs and tests/cuda, but not pytest or the network.
"""
