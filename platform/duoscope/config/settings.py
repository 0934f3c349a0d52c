"""The base of every settings tree, and how one is read from YAML and `--set`."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Self, get_args

import yaml
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator

from duoscope.config.locations import Location, is_address
from duoscope.errors import DuoscopeError, suggest


def _absolute(path: Path) -> Path:
    if is_address(str(path)):
        raise ValueError("give a path on this machine, not an address")
    return path.expanduser().absolute()


def _listed(value: object) -> object:
    if isinstance(value, str):
        return [part.strip() for part in value.split(",") if part.strip()]
    return [value] if isinstance(value, int | float) else value


#: A path on this machine. `Location` may be in S3 too.
UserPath = Annotated[Path, AfterValidator(_absolute)]
#: Lets a list be written as `a,b,c`, or as its only value.
Listed = BeforeValidator(_listed)


def refuse_unknown_keys(values: object, known: Collection[str], below: Iterable[str] = ()) -> None:
    """Name the first key of `values` that is not `known`, and the nearest one that is.

    Args:
        below: The dotted keys further down, where a key that was written a level too high belongs.
    """
    if not isinstance(values, Mapping):
        return
    for key in values:
        if key not in known:
            meant = [dotted for dotted in below if dotted.endswith(f".{key}")]
            advice = f"Did you mean '{meant[0]}'?" if meant else suggest(str(key), known)
            raise ValueError(f"unknown key '{key}'. {advice}")


class Settings(BaseModel):
    """Typed, frozen settings that refuse an unknown key. A field's docstring is its description in editors."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        validate_default=True,
        use_attribute_docstrings=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, values: Any) -> Any:
        refuse_unknown_keys(values, cls.model_fields, cls._dotted_keys())
        return values

    @classmethod
    def _types_of(cls, key: str) -> tuple[Any, ...]:
        """The field's type, and the members of that type if it is a union."""
        annotation = cls.model_fields[key].annotation
        return annotation, *get_args(annotation)

    @classmethod
    def _section(cls, key: str) -> "type[Settings] | None":
        """The settings that are nested under `key`, if any are."""
        for field_type in cls._types_of(key):
            if isinstance(field_type, type) and issubclass(field_type, Settings):
                return field_type
        return None

    @classmethod
    def _dotted_keys(cls) -> Iterator[str]:
        for key in cls.model_fields:
            section = cls._section(key)
            if section:
                yield from (f"{key}.{below}" for below in section.model_fields)

    @classmethod
    def anchor(cls, values: Mapping[str, Any], folder: Path) -> dict[str, Any]:
        """`values` as written in a file in `folder`, with their relative paths taken from that folder."""
        anchored = dict(values)
        for key in values.keys() & cls.model_fields.keys():
            anchored[key] = cls._anchor_value(key, values[key], folder)
        return anchored

    @classmethod
    def _anchor_value(cls, key: str, value: object, folder: Path) -> object:
        section = cls._section(key)
        if isinstance(value, Mapping) and section:
            return section.anchor(value, folder)
        if isinstance(value, Mapping) and key == "variants":
            return {
                name: cls.anchor(assign({}, with_data_path(changes)), folder)
                if isinstance(changes, Mapping)
                else changes
                for name, changes in value.items()
            }
        if isinstance(value, str) and not is_address(value):
            path = folder / Path(value.replace("\\", "/")).expanduser()
            if cls._names_a_file(key, value, path):
                return str(path)
        return value

    @classmethod
    def _names_a_file(cls, key: str, value: str, path: Path) -> bool:
        """`path` is where `value` would lead."""
        if any(field_type in (Path, UserPath, Location) for field_type in cls._types_of(key)):
            return True
        if key in ("model", "start_from"):
            # A bare name is a registered model's, even beside an export of that name.
            return "/" in value.replace("\\", "/") or value in (".", "..")
        return key == "space" and path.exists()  # or else it names a preset

    @classmethod
    def parse(cls, values: Mapping[str, Any], file: Path | None = None) -> Self:
        """Validate `values`, which came from `file` if one is given."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise DuoscopeError(f"{file or 'Settings'}: {explain(error)}") from None


def explain(error: ValidationError) -> str:
    """Pydantic's errors as one line, with a short phrase for each key."""
    phrases = []
    for detail in error.errors():
        key = ".".join(map(str, detail["loc"]))
        reason = detail["msg"].removeprefix("Value error, ")
        phrases.append(f"{key}: {reason}" if key else reason)
    return "; ".join(phrases)


def assign(values: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of the tree `values` with `changes` merged in. A key may be a dotted path."""
    merged = dict(values)
    for path, value in changes.items():
        key, _, rest = path.partition(".")
        value = {rest: value} if rest else value
        if isinstance(value, Mapping):
            below = merged.get(key)
            value = assign(below if isinstance(below, Mapping) else {}, value)
        merged[key] = value
    return merged


def with_data_path(values: Mapping[str, Any]) -> dict[str, Any]:
    """`data: PATH` is short for `data: {path: PATH}`."""
    return {
        "data.path" if key == "data" and isinstance(value, str | Path) else key: value for key, value in values.items()
    }


class _Loader(yaml.BaseLoader):
    """Leaves scalars as text for the schema to type, so that `1e-4` is a number and `007` a name."""

    def construct_scalar(self, node: Any) -> Any:
        return None if node.style is None and node.value in ("", "null", "~") else node.value

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.YAMLError(f"'{key.value}' is given twice (line {key.start_mark.line + 1})")
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """`key=value` arguments as a mapping of dotted keys."""
    changes = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise DuoscopeError(f"--set {assignment}: write it as key=value, such as svm.folds=5.")
        try:
            structured = value.startswith(("[", "{")) or value in ("", "null")
            changes[key.strip()] = yaml.load(value, _Loader) if structured else value
        except yaml.YAMLError:
            raise DuoscopeError(f"--set {assignment}: the list or mapping is not closed.") from None
    return changes


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            values = yaml.load(file, _Loader)
    except (OSError, yaml.YAMLError) as error:
        raise DuoscopeError(f"{path} cannot be read as YAML: {error}") from None
    if not isinstance(values, dict):
        raise DuoscopeError(f"{path} should hold `key: value` lines.")
    return values


def preset_folder(kind: str) -> Path:
    """A wheel carries the presets inside the package; a checkout keeps them at its top level."""
    package = Path(__file__).parents[1]
    return package / "presets" / kind if (package / "presets").is_dir() else package.parents[1] / kind


def find_preset(name: str | Path, kind: str) -> Path:
    """The file `name`, or the preset of that name. `kind` is `jobs` or `tune_spaces`."""
    if Path(name).is_file():
        return Path(name).absolute()
    presets = {path.stem: path for path in sorted(preset_folder(kind).glob("*.yaml"))}
    stem = str(name).removesuffix(".yaml")
    if stem not in presets:
        raise DuoscopeError(f"'{name}' is neither a file nor a preset. {suggest(stem, presets)}")
    return presets[stem]
