"""A synthetic recording of a training loop with steps."""

from tests.support.recordings import MS, PID, SECOND, Builder

STEPS, TRACED, SLOW = 40, (5, 15, 25), 30
_LOOP = ("/job/train.py", 50, "<module>", "train()")


def start_of(index):
    """Steps take 100 ms, the traced ones 150 ms and the slow one a second."""
    return (100 * index + 50 * sum(at < index for at in TRACED) + 900 * (index > SLOW)) * MS


def stepping(path, ranks=(None,), finish=True):
    """The slow step evaluates. In step 10 the first rank is early, and the others late."""
    builder = Builder(path)
    builder.manifest.budget_percent = 2.0
    layer = ("/job/model.py", 12, "forward", "return self.fc(x)")
    engine = ("/venv/site-packages/torch/autograd/__init__.py", 9, "backward", "run()")
    forward, evaluation = (
        builder.stack(layer, ("/job/train.py", line, "train", text), _LOOP, modules=[("", "Net")])
        for line, text in ((31, "out = model(x)"), (36, "evaluate(model)"))
    )
    backward = builder.stack(engine, ("/job/train.py", 33, "train", "loss.backward()"), _LOOP)
    for at, rank in enumerate(ranks):
        who = {"pid": PID + at, "rank": rank}
        builder.process(duration=start_of(STEPS) + SECOND // 10, traced_ns=450 * MS, **who)
        for index in range(STEPS):
            begin, end = start_of(index), start_of(index + 1)
            early = 20 * MS if index == 10 and not at and len(ranks) > 1 else 0
            builder.step(index, begin, end - begin - early, traced=index in TRACED, **who)
            builder.samples(4, forward, start=begin - MS, **who)
            builder.samples(6, backward, start=begin + 39 * MS, **who)
            if index in TRACED:
                builder.span("aten::linear", begin + MS, 55 * MS, forward, **who)
                builder.span("aten::mm", begin + 60 * MS, 85 * MS, backward, **who)
            else:
                builder.gap(begin, end - begin, pid=who["pid"])
        builder.samples(90, evaluation, start=start_of(SLOW) + 99 * MS, **who)
    return builder.finish() if finish else builder
