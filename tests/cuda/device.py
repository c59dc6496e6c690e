"""A job under `tracer run --device`, and what its recording holds."""

import json

from tests.support.harness import Target


class Puppet(Target):
    """The job that a `Tracer` runs, and which has its stdin and stdout."""

    def __init__(self, tracer):
        self.process = tracer.process
        self.pid = self.result()

    def tell(self, *call):
        print(json.dumps(call), file=self.process.stdin, flush=True)


def codes(recording):
    found = (note["code"] for note in recording.manifest["coded_notes"])
    return {code for code in found if code.startswith("device-")}


def activity(recording):
    names = "kind name pid tid stream correlation start_ns end_ns launch_ns bytes attrs"
    if not any((recording.path / "device_activity").glob("*.parquet")):
        return []
    rows = recording.query(f"SELECT {names.replace(' ', ',')} FROM device_activity")
    rows = [dict(zip(names.split(), row, strict=True)) for row in rows]
    rows.sort(key=lambda row: (row["pid"], row["start_ns"]))
    return [row | json.loads(row["attrs"]) for row in rows]
