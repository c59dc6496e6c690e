"""The copy of a growing recording that a client of the daemon keeps."""

import pyarrow as pa

from tracer.daemon.mirror import NewRows
from tracer.store.encoding import SegmentEncoder
from tracer.store.schema import TABLES
from tracer.store.segments import segment_name


def test_a_merged_segment_gives_only_its_new_rows():
    def segment(*ids):
        encoder = SegmentEncoder(TABLES["frames"])
        encoder.add(pa.RecordBatch.from_pylist([{"frame_id": n} for n in ids], TABLES["frames"]))
        return encoder.finish()

    seen = []
    take = NewRows(lambda _, batch: seen.extend(batch["frame_id"].to_pylist()))
    for first, last, ids in ((1, 1, [1, 2]), (2, 2, [3]), (1, 3, [1, 2, 3, 4]), (4, 4, [5])):
        take(f"frames/{segment_name(first, last)}", segment(*ids))
    assert seen == [1, 2, 3, 4, 5]
