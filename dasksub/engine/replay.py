"""One job's use of a journal: skip the tasks that it holds, and add the ones that finish."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from dasksub.data.source import Graph
from dasksub.engine.journal import Journal
from dasksub.engine.lineage import Lineage
from dasksub.engine.progress import Progress


class Replay:
    """With a journal that is off, nothing is hashed, recalled or recorded."""

    def __init__(self, journal: Journal, progress: Progress, made_here: Callable[[Any], bool]):
        self.journal, self._progress = journal, progress
        self._lineage = Lineage(made_here)
        self._on, self._answers = journal.location is not None, 0

    def digest(self, value: Any) -> str | None:
        return self._lineage.digest(value) if self._on else None

    def digests(self, graph: Graph, keys: Sequence[Any]) -> Mapping[Any, str | None]:
        return self._lineage.of_keys(graph, keys) if self._on else {}

    def assign(self, key: Any, digest: str | None) -> None:
        if self._on:
            self._lineage.assign(key, digest)

    def recall(
        self, graph: Graph, keys: Sequence[Any], digests: Mapping[Any, str | None]
    ) -> dict[Any, Any]:
        """The recorded values that lie nearest to the keys, by key."""
        if not self.journal:
            return {}
        nearest, seen, waiting = {}, set(), list(keys)
        while waiting:
            key = waiting.pop()
            if key in digests and key not in seen:
                seen.add(key)
                if (digest := digests[key]) and digest in self.journal:
                    nearest[key] = digest
                else:
                    waiting += getattr(graph[key], "dependencies", ())
        values = self.values(set(nearest.values()))
        return {key: values[digest] for key, digest in nearest.items() if digest in values}

    def values(self, digests: set[str]) -> dict[str, Any]:
        values = self.journal.recall(digests)
        # A job's first question is its size of block, which other settings may have left too.
        self._answers += bool(values)
        if values and self._answers == 2:
            self._progress.announce(f"continuing from {self.journal.location}")
        return values
