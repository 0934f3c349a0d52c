"""Classes by name: Duoscope's own, and those that other packages add through entry points."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from importlib.metadata import entry_points
from inspect import isabstract
from pkgutil import resolve_name
from typing import Any

from duoscope.errors import DuoscopeError, suggest


@dataclass(frozen=True)
class Registry:
    """Names and their classes. Only `load` imports a class, so checking a name does not wait for torch."""

    noun: str
    group: str
    #: Each name's `module:Class`. An entry point cannot replace one of these.
    built_in: dict[str, str]

    def __iter__(self) -> Iterator[str]:
        yield from self.built_in
        yield from sorted(entry_points(group=self.group).names - self.built_in.keys())

    def unknown(self, name: str, also: Iterable[str] = ()) -> str:
        """What to tell a user who typed `name`."""
        return f"There is no {self.noun} '{name}'. {suggest(name, [*also, *self])}"

    def require(self, name: str) -> None:
        """Refuse a stored model whose plug-in is not installed."""
        if name not in self:
            raise DuoscopeError(
                f"The model's {self.noun} is not installed. Install the package that has the {self._entry(name)}."
            )

    def _entry(self, name: str) -> str:
        return f"entry point '{name}' in the group {self.group}"

    def load(self, name: str, base: type) -> Any:
        """The subclass of `base` that has this name."""
        if name in self.built_in:
            return resolve_name(self.built_in[name])
        self.require(name)
        entry = self._entry(name)
        plugin = entry_points(group=self.group)[name]
        try:
            found = plugin.load()
        except Exception as error:  # importing another package can raise anything
            raise DuoscopeError(f"The {entry} cannot load {plugin.value}: {type(error).__name__}: {error}") from error
        if not (isinstance(found, type) and issubclass(found, base)):
            raise DuoscopeError(f"The {entry} names {plugin.value}, which must be a subclass of {base.__name__}.")
        if isabstract(found):
            missing = ", ".join(sorted(vars(found)["__abstractmethods__"]))
            raise DuoscopeError(f"The {entry} names {plugin.value}, which must define {missing}.")
        return found
