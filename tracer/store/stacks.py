"""Looks up the frames of stacks by their ids."""

from tracer.store.frames import LOST_STACK, NO_STACK, Frame, Stack, StackTable, stack_of
from tracer.store.reader import Reader


def read_stacks(reader: Reader) -> StackTable:
    stacks = StackTable()
    for table in ("frames", "stacks"):
        for recording, batch in reader.batches(table):
            stacks.add(table, recording, batch)
    return stacks


def find_stack(reader: Reader, recording: int, stack_id: int | None) -> Stack:
    if stack_id is None:
        return NO_STACK
    found = reader.rows(
        """SELECT frame_ids, site_id, doubt, module_paths, module_classes FROM stacks
           WHERE recording = $r AND stack_id = $id""",
        r=recording,
        id=stack_id,
    )
    if not found:
        return LOST_STACK
    frame_ids, site_id, *rest = found[0]
    frames = {
        frame_id: Frame(*fields)
        for frame_id, *fields in reader.rows(
            """SELECT frame_id, file, line, function, "user", source FROM frames
               WHERE recording = $r AND frame_id IN (SELECT unnest($ids::BIGINT[]))""",
            r=recording,
            ids=frame_ids,
        )
    }
    return stack_of([frames.get(key) for key in frame_ids or []], frames.get(site_id), *rest)
