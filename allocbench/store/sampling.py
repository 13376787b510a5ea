"""Bounds how much of a long history is read."""

from collections.abc import Sequence
from itertools import pairwise

from allocbench.store.history import History, StoredRun

LEAST_A_HOST = 10


def thin(entries: Sequence[StoredRun], most: int) -> list[StoredRun]:
    """At most that many of a host's runs, oldest first: the latest, those on either side of a
    change of the installed driver, and an even sample of the rest."""
    if len(entries) <= most:
        return list(entries)
    kept = set(range(len(entries) - most // 3, len(entries)))
    installed = [i for i, entry in enumerate(entries) if not entry.facts.user_mode_only]
    changes = [
        (a, b) for a, b in pairwise(installed) if entries[a].facts.driver != entries[b].facts.driver
    ]
    kept.update(index for pair in changes[::-1][: most // 4] for index in pair)
    rest, room = [i for i in range(len(entries)) if i not in kept], most - len(kept)
    kept.update(rest[step * len(rest) // room] for step in range(room))
    return [entries[index] for index in sorted(kept)]


def by_host(history: History, most: int) -> dict[str, list[StoredRun]]:
    """Each host's share of that many runs, from those on the GPU model that it has now."""
    hosts = {host: history.of_host(host) for host in history.hosts}
    share = max(LEAST_A_HOST, most // max(1, len(hosts)))
    return {
        host: thin([entry for entry in runs if entry.facts.gpu == runs[-1].facts.gpu], share)
        for host, runs in hosts.items()
    }
