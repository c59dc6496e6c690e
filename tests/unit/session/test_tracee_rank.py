from types import SimpleNamespace

import pytest

from tracer.session import tracee_rank
from tracer.session.tracee_rank import TraceeRank
from tracer.store.manifest import ProcessInfo
from tracer.target.rank import Membership, Ranking


class Finder:
    def __init__(self, ranking):
        self.ranking = ranking

    def look(self, *_):
        return self.ranking


@pytest.fixture
def meet(monkeypatch):
    """Gives a process's entry, and a function that shows it another ranking at some time."""
    clock = SimpleNamespace(now=0)
    monkeypatch.setattr(tracee_rank, "time", SimpleNamespace(monotonic_ns=lambda: clock.now))

    def meet(first, parent=None):
        finder, info = Finder(first), ProcessInfo(1, "python", [], 0, 0)
        monkeypatch.setattr(tracee_rank, "RankFinder", lambda _: finder)
        view = SimpleNamespace(probed_group=None, libraries=None, interpreter=None)
        rank = TraceeRank(None, info, view)

        def show(now, ranking):
            clock.now, finder.ranking = now, ranking
            rank.update(parent, 0)
            assert view.rank == info.rank
            return info.rank, info.early_rank, info.early_until_ns

        show(0, first)
        return rank, show

    return meet


def test_only_the_first_groups_rank_goes_back_in_time(meet):
    pod = Membership(1, 2)
    _, show = meet(Ranking(pod))
    assert show(10, Ranking(pod)) == (1, None, None)
    assert show(20, Ranking(pod, Membership(5, 8))) == (5, 5, 20)
    assert show(30, Ranking(pod, Membership(2, 4))) == (2, 5, 20)


def test_a_forked_child_may_yet_become_a_rank_of_its_own(meet):
    first = Ranking(group=Membership(0, 2))
    parent, _ = meet(first)
    _, show = meet(first, parent)
    assert show(10, first) == (0, None, None)
    assert show(20, Ranking(group=Membership(1, 2))) == (1, 1, 20)
