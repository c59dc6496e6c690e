"""The command line, the config, the socket and HTTP all get their options from `TraceOptions`."""

import dataclasses
import json

import click
import pytest
from click.testing import CliRunner
from fastapi import FastAPI
from fastapi.testclient import TestClient
from hypothesis import given
from hypothesis import strategies as st

from tracer.api.routes.targets import create_targets_router
from tracer.api.routes.targets_model import TargetEntry
from tracer.cli.options.pids import TakesPids, pids_or_command
from tracer.cli.options.tracing import trace_options, trace_options_from
from tracer.daemon.config import parse_config
from tracer.daemon.requests import _Attach
from tracer.daemon.validation import BadValue, validate
from tracer.model.options import TraceOptions, UserProbe, declared_options
from tracer.session.settings import Settings

CHANGED = TraceOptions(
    budget_percent=None,
    detail="all",
    probes=(UserProbe("libm.so.6", "std::pow*"),),
    python_calls=True,
    children=False,
    own=("my_model",),
)
FLAGS = "--budget off --detail all --probe libm.so.6:std::pow* --python-calls --no-children"
FLAGS += " --own my-model"


def options_of(record):
    return TraceOptions(**{each.name: getattr(record, each.name) for each in declared_options()})


def run(decorate, words, **settings):
    got = {}
    command = click.command(cls=TakesPids, context_settings=settings)(
        decorate(lambda **given: got.update(given))
    )
    result = CliRunner().invoke(command, words)
    assert result.exit_code == 0, result.output
    return got


@pytest.fixture
def post():
    """Gives the status, and the request as the capture process understood it."""
    asked = []

    def ask(request):
        fields = json.loads(json.dumps(request))
        assert fields.pop("op") == "attach"
        asked.append(validate(_Attach, fields))
        return dataclasses.asdict(TargetEntry(1, "job", "live", [], "0"))

    app = FastAPI()
    app.include_router(create_targets_router(ask))
    client = TestClient(app)

    def post(**body):
        answer = client.post("/targets", json=body)
        return answer.status_code, asked[-1] if answer.is_success else answer.text

    post.schema = app.openapi()["components"]["schemas"]["NewTarget"]["properties"]
    return post


@pytest.mark.parametrize(("flags", "options"), [("", TraceOptions()), (FLAGS, CHANGED)])
def test_every_way_in_gives_the_same_options(post, flags, options):
    assert trace_options_from(run(trace_options(TraceOptions()), flags.split())) == options
    fields = options.as_json()
    status, asked = post(pid=12, **fields)
    assert (status, options_of(asked)) == (201, options)
    given = {key: value for key, value in fields.items() if value is not None}
    keys = "".join(f"{key} = {json.dumps(value)}\n" for key, value in given.items())
    (rule,) = parse_config(f'[[rule]]\nname = "r"\nuser = 0\n{keys}'.encode(), "c").rules
    assert options_of(rule) == options


def test_the_api_describes_every_option(post):
    for each in declared_options():
        assert post.schema[each.key]["description"] == each.description


@pytest.mark.parametrize("pid", ["12,13", "12\n13\n", [12, 13]])
def test_the_api_takes_what_people_type(post, pid):
    status, asked = post(pid=pid, duration="1h30m", budget="5%")
    assert (status, asked.pids, asked.duration, asked.budget_percent) == (201, (12, 13), 5400, 5)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({"pid": 1, "duration": "1:30"}, "could mean"),
        ({"pid": 1, "budjet": 2}, "budjet"),
        ({"pid": True}, "expected a number"),
        ({"pid": 0}, "not a pid"),
        ({"pid": 1, "probes": ["a:b"] * 33}, "at most 32"),
    ],
)
def test_the_api_names_a_mistake(post, body, cause):
    status, text = post(**body)
    assert status == 422
    assert cause in text


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"budjet": 2}, "budjet: there is no such setting. Did you mean budget?"),
        ({"detail": "most"}, "detail: expected 'ops' or 'all'."),
        ({"children": "perhaps"}, "children: expected true or false."),
        ({"probes": "a:b"}, "probes: expected a list, in square brackets."),
        ({"pids": list(range(1, 66))}, "pids: a target begins with at most 64 processes."),
    ],
)
def test_the_socket_names_the_key_and_the_cause(fields, expected):
    with pytest.raises(BadValue) as caught:
        validate(_Attach, fields)
    assert str(caught.value) == expected


def test_only_the_probe_options_part_two_plans():
    def plan(**changes):
        return Settings(TraceOptions(**changes), None, 0).plan_options

    assert plan(budget_percent=9, children=False) == plan(memory=True) == plan()
    assert plan(detail="all") != plan() != plan(budget_percent=None)  # which has no allocations


def test_memory_is_outside_the_budget_so_the_daemons_limit_on_that_applies():
    assert TraceOptions(memory=True).budget_percent is None
    assert validate(_Attach, {"pids": [1], "memory": True, "budget": 1}).budget_percent is None


@pytest.mark.parametrize(
    ("words", "pids", "command"),
    [
        (["--pid", "12,13", "-p", "12", "-p", "14"], (12, 13, 14), ()),
        (["--pid", "12\n13"], (12, 13), ()),
        (["--pid", "12", "13"], (12, 13), ()),
        (["--pid=12,", "13"], (12, 13), ()),
        (["--", "job", "-p", "1", "2"], (), ("job", "-p", "1", "2")),
        (["job", "-p", "1", "2"], (), ("job", "-p", "1", "2")),
    ],
)
def test_pids_are_joined_but_a_commands_arguments_are_not(words, pids, command):
    given = run(pids_or_command, words, allow_interspersed_args=False)
    assert (given["pids"], given["words"]) == (pids, command)


KEYS = st.sampled_from([*TraceOptions().as_json(), "pids", "duration", "attended", "\ud800", ""])
SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5) | KEYS


@given(
    st.dictionaries(KEYS, SCALARS | st.lists(SCALARS) | st.dictionaries(KEYS, SCALARS), max_size=3)
)
def test_any_request_is_understood_or_refused_in_words(fields):
    try:
        asked = validate(_Attach, fields)
    except BadValue as error:
        assert str(error).endswith((".", "?"))
    else:
        assert options_of(validate(_Attach, asked.as_json())) == options_of(asked)
