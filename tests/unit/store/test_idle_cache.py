"""What a server remembers of segments, by a clock that the test sets."""

from tracer.store.idle_cache import IdleCache


def test_merged_segments_are_forgotten_and_those_in_use_are_not():
    now_s = 0
    cache = IdleCache(50_000, lambda: now_s)
    cache.put("in use", True)
    for now_s in range(20_000):
        cache.put(now_s, True)
        assert cache.get("in use")
    assert sum(bool(cache.get(key)) for key in range(20_000)) <= 2000


def test_a_large_recording_stays_known_through_a_pause_but_the_limit_holds():
    now_s = 0
    cache = IdleCache(10_000, lambda: now_s)
    for key in range(12_000):
        cache.put(key, True)
    now_s = 86_400
    cache.put("new", True)
    assert 9990 < sum(bool(cache.get(key)) for key in range(12_000)) < 10_000
