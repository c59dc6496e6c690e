"""Device activity with its launch joined in, as the Python API shows it."""

import pyarrow as pa

from tracer.analysis.common.scratch import Scratch
from tracer.analysis.device.work import Work
from tracer.store.reader import Reader


def activity_table(reader: Reader) -> pa.Table:
    with Scratch(reader) as scratch:
        work = Work(scratch)
        return reader.table(
            f"""
            WITH operators AS (
                SELECT recording, around.tid, launch_ns, arg_max(name, hops) AS operator
                FROM {work.around} AS around JOIN spans USING (recording, id)
                WHERE around.kind = 'op' GROUP BY ALL
            ), places AS (
                SELECT stacks.recording, stack_id, file, line, function, source,
                       module_paths[-1] AS module, module_classes[-1] AS module_class
                FROM stacks LEFT JOIN frames
                ON frames.recording = stacks.recording AND frame_id = site_id
            )
            SELECT * EXCLUDE (ns, host_ns), ns AS duration_ns
            FROM {work.placed} LEFT JOIN operators USING (recording, tid, launch_ns)
                 LEFT JOIN places USING (recording, stack_id)
            ORDER BY start_ns, recording, pid, device, stream"""
        )
