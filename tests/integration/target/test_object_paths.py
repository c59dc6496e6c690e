"""Paths of objects in real interpreters: of a double of nn.Module, and of the real one."""

import sys

import pytest

from tests.support.objects import puppet_on
from tests.support.pythons import PYTHONS
from tracer.target.cpython import object_paths, object_tree
from tracer.target.cpython.object_paths import Caller
from tracer.target.cpython.object_tree import Instance


@pytest.fixture(params=PYTHONS)
def puppet(request):
    with puppet_on(request.param) as puppet:
        puppet.run("""
            leaf = M()
            block = M(attn=leaf, absent=None)
            root = M(h=M(OrderedDict, **{"0": M(), "1": block}), head=M())
        """)
        yield puppet


def test_paths_pass_through_containers(puppet):
    assert puppet.paths("root, block, leaf") == ["", "h.1", "h.1.attn"]
    assert puppet.paths("block, leaf") == ["", "attn"]
    assert puppet.paths("leaf") == [""]
    assert puppet.paths("") == []


def test_the_caller_decides_between_names_and_then_the_order(puppet):
    puppet.run("root.head._modules.update(first=leaf, second=leaf)")
    assert puppet.paths("root, root.head, leaf") == ["", "head", "head.first"]
    assert puppet.paths("root, leaf") == ["", "h.1.attn"]


def test_siblings_recursion_and_loops(puppet):
    puppet.run("leaf._modules['owner'] = root")
    assert puppet.paths("root, root.head, block, block") == ["", "head", "h.1", "h.1"]
    assert puppet.paths("root, root") == ["", ""]


def test_strangers_have_no_path_and_are_searched_for_once(puppet, monkeypatch):
    monkeypatch.setattr(object_paths, "_STRANGER_MEMORY_S", 1e9)
    puppet.run("loss = M(inner=M(), borrowed=leaf)")
    assert puppet.paths("root, loss, loss.inner") == ["", None, None]
    monkeypatch.setattr(puppet.namer, "_scan", None)
    assert puppet.paths("root, loss, leaf") == ["", None, "h.1.attn"]


def test_freed_objects_have_no_path(puppet):
    whole = puppet.chain("root, block, leaf")
    assert puppet.namer.paths(whole)[2] == "h.1.attn"
    assert puppet.namer.paths([whole[0], whole[1]._replace(type=8), Instance(8, 8)]) == [
        "",
        None,
        None,
    ]
    puppet.run("del leaf, block._modules['attn']")
    assert puppet.namer.paths(whole) == ["", "h.1", None]
    puppet.run("del root")
    assert puppet.namer.paths(whole) == [None] * 3


def test_changes_are_followed(puppet):
    for change, path in (
        ("", "h.1.attn"),
        ("vars(block)", "h.1.attn"),
        ("for n in range(40): setattr(block, f'a{n}', n)", "h.1.attn"),
        ("del root.training, block.a3", "h.1.attn"),
        ("block._modules['注意'] = block._modules.pop('attn')", "h.1.注意"),
        ("root.h._modules = OrderedDict({'0': block})", "h.0.注意"),
        ("block._modules['注意'] = M(wrapped=leaf)", "h.0.注意.wrapped"),
        ("block._modules.clear()", None),
    ):
        puppet.run(change)
        assert puppet.paths("root, leaf") == ["", path], change


def test_models_that_reuse_addresses_get_their_own_names(puppet):
    chains = set()
    for number in range(30):
        puppet.run(f"model = None; model = M(); model._modules['n%02d' % {number}] = leaf")
        chains.add(tuple(puppet.chain("model, leaf")))
        assert puppet.paths("model, leaf") == ["", f"n{number:02}"]
    assert len(chains) < 30


# From 3.14 on, dicts have no versions.
@pytest.mark.parametrize(
    "puppet", [each for each in PYTHONS if not each.id.startswith(("3.14", "3.15"))], indirect=True
)
@pytest.mark.parametrize("attributes", [0, 200])  # keys shared with the class, then its own
def test_a_model_that_is_read_late_never_gets_the_paths_of_its_successor(puppet, attributes):
    chains = []
    for number in range(12):
        puppet.run(f"""
            model = None; model = M(); model._modules["n{number}"] = leaf
            vars(model).update((f"a{{n}}", n) for n in range({attributes}))
        """)
        chains.append(puppet.stamped("model, leaf"))
        if number % 3 == 0:
            puppet.namer.paths(chains[-1])
    assert len({chain[0].address for chain in chains}) < 12
    assert len({chain[0].stamp for chain in chains}) == 12
    expected = [f"n{number}" if number % 3 == 0 or number == 11 else None for number in range(12)]
    assert [puppet.namer.paths(chain)[1] for chain in chains] == expected


def test_a_stamp_outlasts_new_attributes_and_children(puppet):
    puppet.run("vars(root)")
    (before,) = puppet.stamped("root")
    puppet.run("root.training = False; root._modules['new'] = M()")
    puppet.run("for n in range(300): setattr(root, f'a{n}', n)")
    assert before.stamp
    assert puppet.stamped("root") == [before]


def test_an_object_that_is_called_on_its_own_is_placed_in_its_tree(puppet):
    (leaf,), whole = puppet.stamped("leaf"), puppet.stamped("root, block, leaf")
    assert puppet.namer.owners(leaf) == []
    puppet.namer.paths(whole)
    assert puppet.namer.revision == 1
    owners = puppet.namer.owners(leaf)
    assert puppet.namer.paths([*owners, leaf]) == ["", "h.1", "h.1.attn"]  # `h` is never called
    assert puppet.namer.owners(whole[0]) == []
    puppet.run("del root, block")
    assert puppet.namer.owners(leaf) == []


def test_a_tree_that_is_never_called_is_found_in_the_variables_of_callers(puppet):
    puppet.run("wrapper = M(only=root)")
    root, wrapper, block = puppet.stamped("root, wrapper, block")
    callers = [Caller(8, None), Caller(wrapper.address, 8), Caller(root.address, None)]
    assert puppet.namer.owners(root, callers) == []
    assert puppet.namer.owners(block, callers) == [root]


def test_the_cache_answers_after_exit(puppet):
    whole, unread = puppet.chain("root, block, leaf"), puppet.chain("block, leaf")
    puppet.paths("root, root.head")
    puppet.job.end()
    assert puppet.namer.paths(whole) == ["", "h.1", "h.1.attn"]
    assert puppet.namer.paths([whole[0], whole[1]._replace(type=8)]) == ["", None]
    assert puppet.namer.paths(unread) == ["", None]


def test_trees_roots_and_rescans_are_bounded(monkeypatch):
    for name, value in {
        "MAX_LINKS": 10,
        "MAX_ROOTS": 2,
        "_RESCAN_BURST": 1,
        "_EFFORT_PER_S": 0,
    }.items():
        monkeypatch.setattr(object_paths, name, value)
    monkeypatch.setattr(object_tree, "MAX_LINKS", 10)
    with puppet_on(sys.executable) as puppet:
        puppet.run("roots = [M(**{f'c{n}': M() for n in range(12)}) for _ in range(3)]")
        chains = [puppet.chain(f"roots[{n}], roots[{n}].c9") for n in range(3)]
        assert [puppet.namer.paths(chain) for chain in chains] == [["", "c9"]] * 3
        assert puppet.paths("roots[2], roots[2].c10") == ["", None]
        monkeypatch.setattr(puppet.namer, "_scan", None)
        assert puppet.paths("roots[2], roots[2].c11") == ["", None]
        puppet.job.end()
        assert [puppet.namer.paths(chain)[1] for chain in chains] == [None, "c9", "c9"]


def test_real_modules_are_named_as_torch_names_them():
    with puppet_on(sys.executable, "torch_objects_puppet.py") as puppet:
        puppet.run("""
            import torch, transformers
            config = transformers.GPT2Config(n_layer=6, n_embd=24, vocab_size=64)
            gpt = transformers.GPT2LMHeadModel(config)
            relu = torch.nn.ReLU()
            small = torch.nn.Sequential(torch.nn.Linear(2, 2), relu, torch.nn.Linear(2, 2), relu)
            compiled = torch.compile(small, backend="eager")
            compiled(torch.ones(2))
        """)
        for model, example in (("gpt", "transformer.h.3.attn"), ("compiled", "_orig_mod.1")):
            truth = dict(
                puppet.value(f"[(n, chain({model}, m)) for n, m in {model}.named_modules()]")
            )
            assert example in truth
            for name, chain in truth.items():
                assert puppet.namer.paths([Instance(*one) for one in chain]) == ["", name]
