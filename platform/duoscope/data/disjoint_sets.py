"""Union-find."""

from collections.abc import Hashable
from typing import Generic, TypeVar

Key = TypeVar("Key", bound=Hashable)


class DisjointSets(Generic[Key]):
    """Each key starts in a set of its own. Splits depend on which key names a set, so that must stay as it is."""

    def __init__(self) -> None:
        self._parent: dict[Key, Key] = {}

    def root(self, key: Key) -> Key:
        """The key that names the set of `key`."""
        parent = self._parent
        while parent.setdefault(key, key) != key:
            parent[key] = parent[parent[key]]  # halves the path, for the next look-up
            key = parent[key]
        return key

    def join(self, first: Key, second: Key) -> None:
        """Make their sets one, which the first's root names."""
        self._parent[self.root(second)] = self.root(first)
