"""Who may trace whom. The credentials are made up."""

import dataclasses

import pytest

from tracer.daemon.rights import Credentials, Peer

USER = Credentials((1000,) * 4, (100,) * 4, 0, 0, (1000, 100), ((1, 0),), (2,), b"unconfined")

PTRACE = 1 << 19


@pytest.mark.parametrize(
    ("peer", "target", "yama", "is_descendant", "may"),
    [
        ({}, {}, 0, False, True),
        ({}, {}, 1, False, False),
        ({}, {}, 1, True, True),
        ({}, {}, 2, True, False),
        ({"effective": PTRACE}, {}, 2, False, True),
        ({"effective": PTRACE}, {}, 3, True, False),
        ({}, {"user_namespaces": ((7, 1000), (1, 0))}, 1, False, True),
        ({}, {"uids": (1000, 1000, 0, 1000)}, 0, False, False),  # it can become root again
        ({}, {"gids": (100, 100, 6, 100)}, 0, False, False),
        ({}, {"pid_namespaces": (9, 2)}, 0, False, True),
        ({"pid_namespaces": (9, 2)}, {}, 0, False, False),
        ({"user_namespaces": ((7, 1000), (1, 0)), "effective": PTRACE}, {}, 0, False, False),
        ({}, {"label": b"job (enforce)"}, 0, False, True),
        ({"label": b"browser (enforce)"}, {}, 0, False, False),
    ],
)
def test_who_may_trace(peer, target, yama, is_descendant, may):
    asker = Peer(1, dataclasses.replace(USER, **peer))
    obstacle = asker.obstacle(dataclasses.replace(USER, **target), yama, is_descendant)
    assert (obstacle is None) == may
