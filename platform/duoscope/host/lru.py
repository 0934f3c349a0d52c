"""Keeping what is costly to open, such as a zip's directory, in memory while it is in use."""

import threading
from collections import deque
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar
from weakref import WeakValueDictionary

Value = TypeVar("Value")


class _Slot(Generic[Value]):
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
        self._lock, self._thread = threading.Lock(), threading.local()

    def get(self, key: Hashable, load: Callable[[], Value]) -> Value:
        with self._lock:
            slot = self._slots.setdefault(key, _Slot())
        held = vars(self._thread).setdefault("held", deque(maxlen=self._count))
        if slot in held:
            held.remove(slot)
        held.append(slot)
        with slot.lock:
            if slot.value is None:
                slot.value = load()
            return slot.value
