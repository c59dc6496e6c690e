"""The copy of a growing recording that a client of the daemon keeps."""

from types import SimpleNamespace

import pyarrow as pa
import pytest

from tracer.daemon.mirror import Mirror, NewRows
from tracer.model.errors import TracerError
from tracer.store.encoding import SegmentEncoder
from tracer.store.schema import TABLES
from tracer.store.segments import segment_name


def test_a_file_that_the_daemon_withholds_is_an_error_and_no_endless_wait(tmp_path):
    listings = iter([[f"spans/{segment_name(1, last)}"] for last in (1, 2, 2)])
    double = SimpleNamespace(ask=lambda *_, **__: next(listings), exchange=lambda *_, **__: [])
    mirror = Mirror(double, 1, tmp_path / "copy", None)
    with pytest.raises(TracerError, match=segment_name(1, 2)):
        mirror.update()
    mirror.close()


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
