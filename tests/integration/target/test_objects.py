"""Attributes and dict items, read from real interpreters."""

import contextlib
import random

import pytest

from tests.support.objects import puppet_on
from tests.support.pythons import PYTHONS
from tracer.target.cpython.objects import MAX_ENTRIES, MAX_NAME, ObjectReader
from tracer.target.process import Unreadable

NAMES = ["plain", "", "größe", "层", "🙂", "lone\ud800"]
CHANGES = {
    "none": "",
    "materialised": "vars(one)",
    "many": "for n in range(300): setattr(one, f'a{n}', [n])",
    "deleted": "del one.first",
    "deleted and set again": "vars(one); del one.first; one.first = []",
    "replaced": "one.__dict__ = {'other': []}",
    "other keys": "vars(one)[1] = vars(one)[()] = []",
    "unicode": f"for name in {NAMES!a}: setattr(one, name, [])",
    "class": "one.__class__ = type('Other', (type(one),), {'__slots__': ()})",
    "sibling grew": "two = type(one)(); [setattr(two, f'b{n}', n) for n in range(40)]",
}


@pytest.fixture(scope="module", params=PYTHONS)
def running(request):
    with puppet_on(request.param) as puppet:
        yield puppet


@pytest.fixture
def puppet(running):
    running.reset()
    return running


def items(puppet, expression):
    return [list(item[:2]) for item in puppet.reader.items(puppet.value(f"id({expression})"))]


@pytest.mark.parametrize("base", ["object", "list", "type('Slots', (), {'__slots__': ('s',)})"])
def test_attributes_in_every_kind_of_storage(puppet, base):
    for label, change in CHANGES.items():
        puppet.run(f"one = type('One', ({base},), {{}})(); one.first = []; one.second = []")
        puppet.run(change)
        address = puppet.value("id(one)")
        names = ["first", "second", "other", "a0", "a299", "b1", *NAMES]
        found = {name: puppet.reader.attribute(address, name) for name in names}
        # Asked only now, because asking makes the dict.
        truth = puppet.value("{k: id(v) for k, v in vars(one).items() if isinstance(k, str)}")
        for name in names:
            assert (found[name] and found[name].address) == truth.get(name), (label, name)
        assert dict(items(puppet, "vars(one)")) == truth, label


def test_objects_without_a_dict_have_no_attributes(puppet):
    puppet.run("bare = [None, 1.5, object(), type('Empty', (), {})()]")
    for address in puppet.value("[id(one) for one in bare]"):
        assert puppet.reader.attribute(address, "first") is None


@pytest.mark.parametrize("kind", ["dict", "OrderedDict", "type('Sub', (OrderedDict,), {})"])
def test_items_come_in_order(puppet, kind):
    puppet.run(f"table = {kind}()")
    for change in (
        "",
        f"table.update((name, []) for name in {NAMES!a})",
        "del table['plain']",
        "table.update((str(n), []) for n in range(1000))",
        "table[3] = table[None] = table[type('Text', (str,), {})('subclass')] = []",
        "getattr(table, 'move_to_end', len)('层')",
        "table.clear()",
    ):
        puppet.run(change)
        truth = puppet.value("[(k, id(v)) for k, v in table.items() if isinstance(k, str)]")
        assert items(puppet, "table") == truth, change


def test_what_is_too_large_or_no_dict_is_unreadable(puppet):
    for value in (f"dict.fromkeys(range({MAX_ENTRIES + 1}))", f"{{'x' * {MAX_NAME + 1}: 1}}", "[]"):
        puppet.run(f"table = {value}")
        with pytest.raises(Unreadable):
            items(puppet, "table")
    for address in (0, 8, -1, 1 << 64):
        with pytest.raises(Unreadable):
            puppet.reader.attribute(address, "first")


def test_a_dict_that_keeps_changing_never_gives_a_wrong_name(puppet):
    puppet.run("""
        import itertools, threading
        table, values, churning = {}, [[] for _ in range(50)], True
        def churn():
            for n in itertools.takewhile(lambda _: churning, itertools.count()):
                table[f"key{n % 50}"] = values[n % 50]
                table.pop(f"key{(n - 3) % 50}", None)
                if n % 20 == 0:
                    sum(range(20000))
        threading.Thread(target=churn, daemon=True).start()
    """)
    address = puppet.value("id(table)")
    truth = puppet.value("{f'key{n}': id(value) for n, value in enumerate(values)}")
    seen = 0
    while seen < 600:
        with contextlib.suppress(Unreadable):
            for item in puppet.reader.items(address):
                assert truth[item.name] == item.address
                seen += 1
    puppet.run("churning = False")


class CorruptingProcess:
    """A double that spoils one read, as a write at that moment would."""

    def __init__(self, process, seed):
        self._process = process
        self._random = random.Random(seed)
        self._countdown = self._random.randrange(50)

    def read(self, address, size):
        assert size < 1 << 20
        return self._spoil(self._process.read(address, size))

    def read_many(self, ranges):
        return [self._spoil(content) for content in self._process.read_many(ranges)]

    def _spoil(self, content):
        self._countdown -= 1
        if self._countdown != -1 or not content:
            return content
        spoiled = bytearray(content)
        spoiled[self._random.randrange(len(content))] ^= 1 << self._random.randrange(8)
        return bytes(spoiled)


def test_a_spoiled_read_never_gives_a_wrong_name(puppet):
    puppet.run("root = M(OrderedDict, left=M(), right=M())")
    address = puppet.value("id(root)")
    truth = puppet.value("{name: id(child) for name, child in root._modules.items()}")
    refused = 0
    for seed in range(500):
        reader = ObjectReader(CorruptingProcess(puppet.job.process, seed), puppet.interpreter)
        try:
            if children := reader.attribute(address, "_modules"):
                found = {item[:2] for item in reader.items(children.address)}
                assert found <= truth.items(), seed
        except Unreadable:
            refused += 1
    assert 0 < refused < 500
