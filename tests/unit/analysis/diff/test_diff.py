"""Comparisons of simulated jobs, whose true costs are known."""

import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.recordings import MS, PID, US, Builder, hostile, run_tracer, training
from tracer.analysis.diff.lines import Line, match_lines
from tracer.analysis.diff.noise import SLICES, Measure, _student, judge
from tracer.model.errors import TracerError
from tracer.model.text import printable

# Source: the operator (None for plain Python), and its calls and their microseconds in a step.
JOB = {
    "x = load()": (None, 1, 9000),
    "h = first(x)": ("aten::conv2d", 2, 6000),
    "y = second(h)": ("aten::mm", 1, 8000),
    "order = y.sort()": ("aten::sort", 1, 5000),
    "loss = y.sum()": ("aten::sum", 1, 3000),
    "reduce(loss)": ("all_reduce", 1, 2000),
}


def simulate(
    path, job=JOB, *, seed=0, steps=200, pace=1.0, coverage=1.0, set_up=1000 * MS, shift=0
):
    chance = random.Random(seed)
    builder = Builder(path)
    file = f"/checkout-{path.name}/train.py"
    importing = builder.line(1, "import torch", file)
    builder.samples(set_up // (10 * MS), importing)
    for at in range(0, set_up, set_up // 8):
        builder.span("aten::uniform_", at, MS, importing)
    stacks = {source: builder.line(10 + shift + n, source, file) for n, source in enumerate(job)}
    now = sampled = window = set_up
    gaps = []
    for _ in range(steps):
        for source, (name, calls, micros) in job.items():
            for _ in range(calls):
                duration = int(micros * US * pace * chance.lognormvariate(0, 0.2))
                if coverage < 1 and now >= window + 100 * MS:
                    gaps.append(
                        (now, int((now - window) * (1 / coverage - 1) * chance.uniform(0.5, 1.5)))
                    )
                    window = sum(gaps[-1])
                if name == "all_reduce":  # gloo's probes stay in between windows
                    gloo = {"kind": "collective", "attrs": {"backend": "gloo"}}
                    builder.span(name, now, duration, stacks[source], **gloo)
                elif name and now >= window:
                    builder.span(name, now, duration, stacks[source])
                now += duration
                count = (now - sampled) // (10 * MS)
                builder.samples(count, stacks[source], start=sampled)
                sampled += count * 10 * MS
    gaps = [(at, min(length, now - at)) for at, length in gaps]
    for gap in gaps:
        builder.gap(*gap)
    builder.samples(now // (10 * MS), builder.line(3, "stop.wait()", file), "blocked", tid=PID + 1)
    builder.process(duration=now, traced_ns=now - sum(length for _, length in gaps))
    return builder.finish()


@pytest.fixture(scope="module")
def before(tmp_path_factory):
    return simulate(tmp_path_factory.mktemp("before"), seed=1)


def diff(*arguments):
    return json.loads(run_tracer("diff", *arguments, "--json").stdout)


def verdicts(result):
    return {
        row.get("name") or row["source"]: row["verdict"]
        for row in result["lines"] + result["operators"]
    }


@pytest.mark.parametrize(
    "other", [{"steps": 60}, {"coverage": 0.15, "steps": 400}, {"pace": 1.6}, {"set_up": 9000 * MS}]
)
def test_the_same_job_shows_no_change(before, tmp_path, other):
    result = diff(before, simulate(tmp_path, **other))
    assert verdicts(result) == {}
    assert result["after"]["steps"] == pytest.approx(other.get("steps", 200), rel=0.15)
    assert result["rest_ratio"] == pytest.approx(other.get("pace", 1), rel=0.15)


@pytest.mark.parametrize("other", [{"steps": 90}, {"coverage": 0.15, "steps": 400}])
def test_a_slower_operator_is_found_at_its_moved_line(before, tmp_path, other):
    job = JOB | {"order = y.sort()": ("aten::sort", 1, 15_000)}
    after = simulate(tmp_path, job, shift=7, **other)
    result = diff(before, after)
    assert verdicts(result) == {"order = y.sort()": "slower", "aten::sort": "slower"}
    (line,), (operator,) = result["lines"], result["operators"]
    assert line["place"] == operator["place"] == f"/checkout-{tmp_path.name}/train.py:20"
    assert line["before_place"] == f"/checkout-{before.name}/train.py:13"
    assert (line["before_ns"], line["after_ns"]) == pytest.approx((5 * MS, 15 * MS), rel=0.15)
    assert set(verdicts(diff(after, before)).values()) == {"faster"}
    assert verdicts(diff(before, after, "--threshold", 300)) == {}


def test_an_operator_that_keeps_pace_with_plain_python_has_not_changed(tmp_path):
    def job(pace):
        plain = {f"step_{number}()": (None, 1, 15_000 * pace) for number in range(8)}
        return JOB | plain | {"order = y.sort()": ("aten::sort", 1, 5000 * pace)}

    result = diff(simulate(tmp_path / "slow", job(1)), simulate(tmp_path / "fast", job(0.6)))
    assert result["rest_ratio"] < 0.75 and not result["operators"]


def test_plain_python_that_comes_to_dominate_makes_nothing_else_faster(before, tmp_path):
    result = diff(before, simulate(tmp_path, JOB | {"x = load()": (None, 1, 90_000)}, steps=80))
    assert verdicts(result) == {"x = load()": "slower"}
    assert result["lines"][0]["basis"] == "samples"


def test_most_of_the_time_can_change_at_once(before, tmp_path):
    slower = {source: (*JOB[source][:2], 3 * JOB[source][2]) for source in list(JOB)[:3]}
    result = diff(before, simulate(tmp_path, JOB | slower, steps=100))
    assert {row["source"]: row["verdict"] for row in result["lines"]} == dict.fromkeys(
        slower, "slower"
    )


def test_new_gone_and_edited_lines(before, tmp_path):
    job = {
        source: cost
        for source, cost in JOB.items()
        if "sort" not in source and "first" not in source
    }
    job = {"x = load()": None, "h = first(x, 3)": ("aten::conv2d", 6, 6000)} | job
    job["print(loss.item())"] = "aten::item", 1, 4000
    after = simulate(tmp_path, job)
    assert verdicts(diff(before, after)) == {
        "h = first(x, 3)": "slower",
        "order = y.sort()": "gone",
        "print(loss.item())": "new",
        "aten::conv2d": "slower",
        "aten::sort": "gone",
        "aten::item": "new",
    }
    text = run_tracer("diff", before, after).stdout
    assert "was: h = first(x)" in text and "2 → 6" in text and "estimates" in text
    assert "y = second(h)" not in text
    assert "y = second(h)" in run_tracer("diff", before, after, "--all").stdout


def test_interruptions_do_not_hide_an_operator_that_calls_its_namesake(tmp_path):
    chance = random.Random(2)
    for name, sort_ns in (("a", MS), ("b", 3 * MS)):
        builder, now = Builder(tmp_path / name), 0
        stack = builder.line(1, "f(x).sort()")
        for _ in range(200):
            for operator, duration in (("aten::mm", 4 * MS), ("aten::sort", sort_ns)):
                duration += 500 * MS * (chance.random() < 0.02)
                outer = builder.span(operator, now, duration + US, stack)
                builder.span(operator, now, duration, inside=outer)
                now += duration + US
        builder.process(duration=now)
        builder.finish()
    (row,) = diff(tmp_path / "a", tmp_path / "b")["operators"]
    assert (row["name"], row["verdict"], row["basis"]) == ("aten::sort", "slower", "median calls")


def test_whole_compares_set_up_too(before, tmp_path):
    result = diff(before, simulate(tmp_path, set_up=5000 * MS), "--whole")
    assert verdicts(result) == {"import torch": "slower"}
    assert result["lines"][0]["after_ns"] == 5000 * MS


def test_without_calls_lines_are_compared_with_each_other(tmp_path):
    job = {source: (None, calls, micros) for source, (_, calls, micros) in JOB.items()}
    paths = [tmp_path / "a", tmp_path / "b"]
    simulate(paths[0], job, set_up=8)
    simulate(paths[1], job | {"y = second(h)": (None, 1, 32_000)}, set_up=8)
    for path in paths:
        for segment in (path / "spans").iterdir():
            segment.unlink()
    result = diff(*paths)
    assert (result["per"], verdicts(result)) == ("second", {"y = second(h)": "slower"})


def test_what_only_one_was_told_to_trace_is_no_change(before, tmp_path):
    after = simulate(tmp_path, JOB | {"x = load()": ("aten::view", 1, 9000)})
    manifest = json.loads((after / "manifest.json").read_text())
    (after / "manifest.json").write_text(json.dumps(manifest | {"detail": "all"}))
    result = diff(before, after)
    assert verdicts(result) == {} and "--detail" in result["notes"][0]


def test_work_that_moves_into_an_operator_makes_its_line_no_slower(before, tmp_path):
    result = diff(before, simulate(tmp_path, JOB | {"x = load()": ("aten::stack", 1, 9000)}))
    assert verdicts(result) == {"aten::stack": "new"}


def test_odd_recordings(before, tmp_path):
    empty, strange = Builder(tmp_path / "empty").finish(), hostile(tmp_path / "hostile")
    assert "too few samples" in run_tracer("diff", empty, before).stdout
    assert verdicts(diff(empty, empty)) == verdicts(diff(before, before)) == {}
    for columns in (None, 40):
        text = run_tracer(
            "diff", strange, training(tmp_path / str(columns), 2), "--all", columns=columns
        )
        assert "🔥" in text.stdout or columns
        assert all(line == printable(line) for line in text.stdout.split("\n"))
    with pytest.raises(TracerError, match="does not exist"):
        diff(before, tmp_path / "absent")


def test_chance_alone_rarely_passes_even_with_no_threshold():
    chance = random.Random(5)

    def measure():
        sampled = Measure(sample_ns=1.0)
        for _ in range(400):
            sampled.times[min(int(chance.expovariate(0.3)), 12)][chance.randrange(SLICES)] += 1
        return sampled

    assert sum(bool(judge(measure(), measure(), 1, 0.0, True).changed) for _ in range(150)) <= 2


@pytest.mark.parametrize(("freedom", "tabled"), [(3, 12.92), (9, 4.781), (19, 3.883)])
def test_students_quantile(freedom, tabled):
    assert _student(3.2905, freedom) == pytest.approx(tabled, rel=0.1)


def lines(file, *sources, function="step", first=1):
    return [Line(file, number, function, text) for number, text in enumerate(sources, first)]


@given(st.lists(st.sampled_from("abc"), max_size=8), st.lists(st.integers(0, 8), max_size=4))
def test_inserted_lines_displace_no_match(texts, insertions):
    numbered = list(enumerate(texts))
    for at in insertions:
        numbered.insert(at, (None, "inserted"))
    old, new = lines("/a/x.py", *texts), lines("/b/x.py", *(text for _, text in numbered))
    wanted = {old[n]: line for (n, _), line in zip(numbered, new, strict=True) if n is not None}
    assert match_lines(old, new) == wanted


def test_files_of_one_name_stay_apart():
    old = lines("/a/enc/model.py", "f(x)") + lines("/a/dec/model.py", "f(x)")
    new = lines("/b/c/enc/model.py", "f(x)", first=9) + lines("/b/c/dec/model.py", "f(x)")
    assert match_lines(old, new) == dict(zip(old, new, strict=True))


def test_like_lines_of_which_one_was_not_seen():
    old = lines("/x.py", "a = 1", "x = relu(x)", "x = relu(x)")
    new = lines("/x.py", "a = 1", "x = relu(x)", "x = relu(x)", first=5)
    assert match_lines(old, [new[0], new[2]]) == {old[0]: new[0], old[2]: new[2]}


def test_lines_that_moved_away_or_have_no_text():
    (old,), (new,) = lines("/a.py", "y = f(x)"), lines("/lib/b.py", "y = f(x)", function="g")
    assert match_lines([old], [new]) == {old: new}
    old, new = lines("/a/x.py", None, None), lines("/b/x.py", None, None, first=2)
    assert match_lines(old, new) == {old[1]: new[0]}
