"""Threads that are ready to run and get no CPU. One finding for each recording's host."""

from collections.abc import Iterator

from tracer.analysis.diagnosis.finding import Finding
from tracer.analysis.diagnosis.job import MIN_LOSS_NS, Job, finding, hottest_line, time_in
from tracer.analysis.reports.threads import known_threads
from tracer.model.units import share_text, time_text

_MIN_SHARE = 0.25


def find(job: Job) -> Iterator[Finding]:
    for index, recording in enumerate(job.reader.recordings):
        processes = [process for process in job.processes if process.recording == index]
        job_ns = max((process.duration_ns for process in processes), default=0)
        min_ns = max(MIN_LOSS_NS, _MIN_SHARE * job_ns)
        starved = [
            (process, [each for each in samples if each.state == "runnable"])
            for process in processes
            for samples in process.threads.values()
            if time_in(samples, "runnable") >= min_ns
        ]
        if not starved:
            continue
        # A main thread has a line to show, and sets the pace.
        process, waiting = max(starved, key=lambda s: (s[1][0].tid == s[0].pid, time_in(s[1])))
        tid, waited_ns = waiting[0].tid, time_in(waiting)
        ready, running = (
            sum(time_in(each.samples, *states) for each in processes) / job_ns
            for states in (("running", "runnable"), ("running",))
        )
        details = [
            f"On {recording.manifest.host}, the traced threads wanted {ready:.1f} CPUs on average "
            f"and got {running:.1f}."
        ]
        if site := hottest_line(waiting)[0]:
            details.append("The line is where this thread waited most, and not the cause.")
        if others := len(starved) - 1:
            details.append(
                f"{others:,} more {'thread is' if others == 1 else 'threads are'} starved."
            )
        known = known_threads(job.reader).get((index, process.pid, tid))
        if delay_ns := known and known.cpu_delay_ns:
            details.append(f"The scheduler's own count confirms at least {time_text(delay_ns)}.")
        yield finding(
            "cpu-starved",
            process,
            site,
            job.longest_stretch(process, waiting),
            waited_ns,
            f"In {process.name}, {'the main thread' if tid == process.pid else f'thread {tid}'} "
            f"waits for a CPU {share_text(waited_ns, process.duration_ns)} of the time.",
            "Lower OMP_NUM_THREADS or num_workers, check the job's CPU affinity and quota, and "
            "look for other load on the host.",
            details,
            starved_threads=len(starved),
            cpus_wanted=ready,
            cpus_got=running,
            cpu_delay_ns=delay_ns,
        )
