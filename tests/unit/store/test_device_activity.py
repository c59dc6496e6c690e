from tests.support.recordings import MS, START_NS, start
from tracer.store.database import Database
from tracer.store.reader import Reader


def test_work_on_the_device_belongs_to_the_step_that_launched_it(tmp_path):
    builder = start(tmp_path / "r")
    for index in range(2):
        builder.step(index, index * 10 * MS, 10 * MS)
        launch = builder.span("cudaLaunchKernel", (index * 10 + 9) * MS, 1000, kind="launch")
        builder.on_device(f"of step {index}", (index * 10 + 12) * MS, MS, launch)
    builder.on_device("no launch record", 2 * MS, MS)
    with Reader([builder.finish()], Database()) as reader:
        names = "SELECT name FROM device_activity ORDER BY start_ns"
        assert reader.for_steps(range(1)).rows(names) == [("no launch record",), ("of step 0",)]
        assert reader.between(START_NS + 20 * MS, None).rows(names) == [("of step 1",)]
