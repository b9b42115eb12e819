"""Counting work, for tests of cost that no timer decides."""

from collections import Counter


def count_calls(monkeypatch, *functions):
    """Return a live count of calls by name. Each function is given as its owner and its name."""
    counts = Counter()

    def count(owner, name):
        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a, **k: counts.update([name]) or original(*a, **k))

    for owner, name in functions:
        count(owner, name)
    return counts
