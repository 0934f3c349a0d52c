"""Keeping what is costly to open, such as a zip's directory, in memory while it is in use."""

import threading
from collections import deque
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar
from weakref import WeakValueDictionary

Value = TypeVar("Value")


class _Slot(Generic[Value]):
    """A value, and the lock that its loader holds."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.value: Value | None = None


class SharedLru(Generic[Value]):
    """Each thread holds on to the last `count` values that it used, and threads share them.

    Unlike `lru_cache`, threads that want the same value load it once, and cannot evict each other's.
    """

    def __init__(self, count: int) -> None:
        self._count = count
        self._slots: WeakValueDictionary[Hashable, _Slot[Value]] = WeakValueDictionary()
        self._lock = threading.Lock()
        self._thread = threading.local()

    def get(self, key: Hashable, load: Callable[[], Value]) -> Value:
        """The value for `key`, from `load` if no thread holds it."""
        with self._lock:
            slot = self._slots.setdefault(key, _Slot())
        self._hold(slot)
        with slot.lock:
            if slot.value is None:
                slot.value = load()
            return slot.value

    def _hold(self, slot: _Slot[Value]) -> None:
        """Make the slot this thread's most recent. A slot that no thread holds is dropped."""
        if not hasattr(self._thread, "held"):
            self._thread.held = deque(maxlen=self._count)
        held = self._thread.held
        if slot in held:
            held.remove(slot)
        held.append(slot)
