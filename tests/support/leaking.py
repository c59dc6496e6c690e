"""A synthetic recording of a job whose tensors are followed."""

from tests.support.recordings import MS, Builder

MB = 10**6
STEP, STEPS = 100 * MS, 100
KEPT, SCRATCH, GRADIENT = 1 * MB, 8 * MB, 2 * MB
FORWARD, VALIDATION = 12, 20


def leaking(path, *, windows=None, kept=KEPT, scratch=lambda index: SCRATCH, **process):
    """Each step keeps a tensor, has a temporary, and replaces a gradient in backward.

    `windows` are ranges of steps, of which only those are traced. Returns the builder.
    """
    builder = Builder(path)
    builder.process(duration=STEPS * STEP, **process)
    forward = builder.stack(
        ("/job/train.py", FORWARD, "step", "y = model(x)"), modules=[("", "Net"), ("fc", "Linear")]
    )
    backward = builder.line(14, "loss.backward()")
    validation = builder.line(VALIDATION, "history.append(model(v))")
    for index in range(STEPS):
        start = index * STEP
        window = next((each for each in windows or [range(STEPS)] if index in each), None)
        builder.step(index, start, STEP, traced=window is not None)
        size = 500 * MB + index * KEPT
        builder.memory(start, at_step=True, resident_bytes=size + MB, anonymous_bytes=size)
        builder.memory(start + MS, limit_bytes=1000 * MB, available_bytes=1000 * MB - size)
        if window is None:
            continue
        where = {"stretch": window.start + 1 if windows else 0, "operator": "aten::linear"}
        builder.allocation(start + 10 * MS, scratch(index), forward, freed=start + 60 * MS, **where)
        if kept:
            builder.allocation(start + 70 * MS, kept, validation, **where)
        if index == window.start and index:  # the gradient from before the window
            builder.allocation(start + 5 * MS, None, stretch=where["stretch"])
        freed = start + STEP + 5 * MS if index + 1 in window else None
        where |= {"operator": "aten::mm", "link_stack_id": forward}
        builder.allocation(start + 50 * MS, GRADIENT, backward, freed=freed, **where)
    return builder
