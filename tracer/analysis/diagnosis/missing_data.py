"""Says what a diagnosis did not get to see, so that no findings is never taken for no problems."""

from tracer.model.units import time_text
from tracer.store.omissions import hole_notes
from tracer.store.reader import Reader


def missing_data(reader: Reader) -> list[str]:
    """Return a sentence for each part of the recordings that is not there."""
    missing: list[str] = []
    for recording in reader.recordings:
        missing += map(str, hole_notes(recording))
        if not recording.has_manifest:
            missing.append("Nothing can be checked in a recording without its manifest.")
        elif dropped_ns := min(recording.kept_from_ns, recording.until_ns) - recording.started_ns:
            missing.append(f"The first {time_text(dropped_ns)} of {recording.name} were removed.")
    if not reader.count("samples") and not reader.rows("FROM spans WHERE kind <> 'gap' LIMIT 1"):
        missing.append("There are no calls and no samples.")
    return list(dict.fromkeys(missing))
