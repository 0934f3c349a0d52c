"""Which level of a tree of folders holds the splits, which the classes, and which the patients.

The levels are looked at from the top. Each that is no class is stepped over, until one is or none is left.
"""

import glob
import posixpath
import re
from collections import Counter
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field

from duoscope.config.jobs.base import as_option
from duoscope.data.inference.in_paths import folder_names
from duoscope.data.inference.in_paths.folder_names import Folder
from duoscope.data.sources.paths import is_split
from duoscope.data.sources.source import Source
from duoscope.errors import DuoscopeError
from duoscope.storage import files

_ANY = "[^/]+"
#: With this many folders in each class, they are patients or volumes. Fewer may be kinds of the class.
_MANY_FOLDERS = 5
_MOST_HEADERS_READ = 12
_NEVER_DICOM = (".jpg", ".jpeg", ".png", ".tif", ".tiff", ".bmp", ".gif", ".webp")


@dataclass(frozen=True)
class PathRule:
    """A regular expression for a `data.*_pattern` setting, and the reason for it."""

    pattern: str
    #: It goes into reports, so it holds no patient's name or number.
    finding: str
    #: For groups: whether a word or a long number says that these are patients, so that a few of them are enough.
    is_certain: bool = False


@dataclass
class FolderRoles:
    label: PathRule | None = None
    split: PathRule | None = None
    group: PathRule | None = None
    #: Patterns for the levels below the classes that could be finer classes, from the top down.
    finer_labels: list[str] = field(default_factory=list)
    #: The names that `label` finds.
    classes: set[str] = field(default_factory=set)
    #: Whether `group` is taken as it is, however few groups it gives a class.
    group_is_settled: bool = False
    #: Whether each folder is named by class and number, so that `tumour_case1` and `normal_case1` are two patients.
    names_hold_classes: bool = False
    #: Why the top folders are no classes, if they are not.
    not_classes: str | None = None

    @property
    def has_classes(self) -> bool:
        return sum(map(folder_names.is_class_name, self.classes)) > 1


def one_of(names: Iterable[str]) -> str:
    """A regular expression for any of these names, the longest first."""
    escaped = (re.sub(r"([.^$*+?{}\[\]\\|()])", r"\\\1", name) for name in sorted(set(names)))
    return "|".join(sorted(escaped, key=len, reverse=True))


def examples(names: Collection[str]) -> str:
    shown = [f"'{name}'" for name in sorted(names)[:3]]
    return ", ".join(shown) + (f" and {len(names) - 3:,} more" if len(names) > 3 else "")


class _Level:
    """The part of the tree that has not been stepped over."""

    def __init__(self, paths: Iterable[str | None]) -> None:
        first_images: dict[str, str] = {}
        for path in paths:
            if path:
                first_images.setdefault(path.rpartition("/")[0], path)
        self.images = list(first_images.values())
        self.folders: list[Folder] = [tuple(folder.split("/")) if folder else () for folder in first_images]
        #: A regular expression for the levels above.
        self.above = "^"

    @property
    def names(self) -> set[str]:
        return {folder[0] for folder in self.folders if folder}

    def capturing(self, expression: str = _ANY, depth: int = 0) -> str:
        """A pattern that finds the name of a folder on this level, or `depth` levels below it."""
        return f"{self.above}{f'{_ANY}/' * depth}({expression})/"

    def has_words_at(self, depth: int) -> bool:
        """Whether the folders `depth` levels down could be classes."""
        return folder_names.are_words({folder[depth] for folder in self.folders if len(folder) > depth})

    def step_over(self, names: set[str] | None = None) -> None:
        """Go down a level in the folders with these `names`, or in all."""
        stepped = [bool(folder) and (names is None or folder[0] in names) for folder in self.folders]
        expression = _ANY if names is None else one_of(names)
        if not all(stepped):
            self.above += f"(?:(?:{expression})/)?+"
        else:
            self.above += f"(?:{expression})/" if "|" in expression else f"{expression}/"
        self.folders = [folder[1:] if step else folder for folder, step in zip(self.folders, stepped, strict=True)]


def find_folder_roles(source: Source, paths: Iterable[str | None]) -> FolderRoles:
    """The roles of the folders that hold the images with these `paths`."""
    roles = FolderRoles()
    level = _Level(paths)
    has_splits = False
    while level.names:
        names = level.names
        splits = set() if has_splits else folder_names.split_folders(level.folders)
        if not all(level.folders) and not splits:
            _refuse_splits_further_down(source, level)
        if _is_wrapper(level, below_splits=has_splits):
            if roles.split is None and is_split(min(names)):
                roles.split = PathRule(level.capturing(one_of(names)), f"the folder {examples(names)}")
            level.step_over(names)
        elif splits:
            has_splits = True
            roles.split = PathRule(level.capturing(one_of(splits)), f"the folders {examples(splits)}")
            level.step_over(splits)
            if all(len(folder) > 1 and folder[0] in names for folder in level.folders):  # `train/train/CLASS`
                level.step_over()
        elif roles.split is None and _has_splits_below(source, level):
            roles.split = PathRule(level.capturing(depth=1), "the folders below the classes")
            _take_as_classes(roles, level)
            break
        elif folder_names.are_batches(names):
            roles.not_classes = f"the folders {examples(names)} are batches, not classes"
            level.step_over()
        elif folder_names.are_categories(level.folders):
            _refuse_splits_further_down(source, level)
            level.step_over()
            while all(len(folder) > 1 for folder in level.folders) and level.has_words_at(1):
                level.step_over()  # below categories, the finest folders are the classes
        else:
            _refuse_splits_further_down(source, level)
            _refuse_second_copy(source, level)
            _take_as_classes_or_patients(roles, level, source)
            break
    return roles


def roles_if_clear(source: Source, paths: Iterable[str | None]) -> FolderRoles:
    """Where something else describes the images, folders that make no sense are no reason to stop."""
    try:
        return find_folder_roles(source, paths)
    except DuoscopeError:
        return FolderRoles()


def _is_wrapper(level: _Level, *, below_splits: bool) -> bool:
    """An unpacked archive often wraps its splits or classes in a folder or two. Below splits, a lone class is one."""
    if len(level.names) > 1:
        return False
    if folder_names.is_container(min(level.names)):
        return True
    return all(len(folder) > 1 for folder in level.folders) if below_splits else all(level.folders)


def _has_splits_below(source: Source, level: _Level) -> bool:
    """Whether the layout is `CLASS/train/`. With classes below those splits, the folders are separate collections."""
    if not all(len(folder) > 1 and is_split(folder[1]) for folder in level.folders):
        return False
    if any(len(folder) > 2 for folder in level.folders):
        first = _path_to(level, 0, depth=1)
        raise DuoscopeError(
            f"{source.images_root} seems to hold several collections, each with its own splits: "
            f"{', '.join(sorted(level.names))}. Give the path of one, which may lead into a zip, or choose it with "
            f"{as_option('data.include', _glob_of(first))}"
        )
    return True


def _refuse_splits_further_down(source: Source, level: _Level) -> None:
    for position, folder in enumerate(level.folders):
        depth = next((depth for depth in range(1, len(folder) - 1) if is_split(folder[depth])), None)
        if depth is not None:
            option = as_option("data.include", _glob_of(_path_to(level, position, depth)))
            raise DuoscopeError(
                f"{source.images_root} has splits further down, as in {posixpath.dirname(level.images[position])}, and "
                f"other images beside them. Read those splits alone with {option}"
            )


def _refuse_second_copy(source: Source, level: _Level) -> None:
    """Archives often hold their classes twice: once at the top, and once in a folder beside those."""
    children = folder_names.children_of(level.folders)
    names = level.names
    for position, folder in enumerate(level.folders):
        below = children.get(folder[0], set()) if folder else set()
        if len(below) == len(names) - 1 > 1 and below == names - {folder[0]}:
            copy = _path_to(level, position, depth=1)
            raise DuoscopeError(
                f"{source.images_root} seems to hold its classes twice: {copy} has the same folders as those beside "
                f"it. Leave it out with {as_option('data.exclude', _glob_of(copy))}"
            )


def _glob_of(folder: str) -> list[str]:
    return [f"/{glob.escape(folder)}"]


def _path_to(level: _Level, position: int, depth: int) -> str:
    """The path of one of the level's folders, down to `depth` parts from this level."""
    parts = level.images[position].split("/")[:-1]
    return "/".join(parts[: len(parts) - len(level.folders[position]) + depth])


def _take_as_classes(roles: FolderRoles, level: _Level) -> None:
    roles.classes = level.names
    roles.label = PathRule(level.capturing(), f"the folders {examples(level.names)}")


def _take_as_classes_or_patients(roles: FolderRoles, level: _Level, source: Source) -> None:
    names = level.names
    classes = folder_names.classes_before_numbers(names)
    if classes:
        roles.classes = set(classes)
        roles.names_hold_classes = True
        roles.label = PathRule(
            f"{level.above}({one_of(classes)}){_ANY}/", f"folders named by class and number: {examples(classes)}"
        )
        roles.group = PathRule(level.capturing(), f"the {len(names):,} numbered folders", is_certain=True)
    elif folder_names.are_ids(names) or _are_named_for_patients(level, source):
        is_certain = folder_names.are_surely_patients(names)
        roles.group = PathRule(level.capturing(), f"{len(names):,} folders that look like patients", is_certain)
        roles.not_classes = f"the {len(names):,} folders look like patients, not classes"
        level.step_over()
        if folder_names.are_common_classes(level.names):
            _take_as_classes(roles, level)
    else:
        _take_as_classes(roles, level)
        _find_patients_below(roles, level)
        depths = range(1, min(map(len, level.folders)))
        roles.finer_labels = [level.capturing(depth=depth) for depth in depths if level.has_words_at(depth)]


def _are_named_for_patients(level: _Level, source: Source) -> bool:
    """Whether DICOM headers, or a DICOMDIR, show that the folders are an export's patients or studies."""
    first_images: dict[str, int] = {}
    for position, folder in enumerate(level.folders):
        if folder and files.suffix(level.images[position]) not in _NEVER_DICOM:
            first_images.setdefault(folder[0], position)
    if not first_images:
        return False
    from duoscope.data.dicom.dicomdir import named_for_patient

    asked = list(first_images.items())[:_MOST_HEADERS_READ]
    indexed = _folders_in_dicomdirs(source)
    answers = [
        source.location_of(_path_to(level, position, 1)) in indexed
        or named_for_patient(name, source.location_of(level.images[position]))
        for name, position in asked
    ]
    return 2 * sum(answers) > len(answers)


def _folders_in_dicomdirs(source: Source) -> set[str]:
    from duoscope.data.dicom.dicomdir import indexed_folders

    names = source.image_listing.others if source.is_folder else []
    folders: set[str] = set()
    for name in [name for name in names if posixpath.basename(name).upper() == "DICOMDIR"][:_MOST_HEADERS_READ]:
        with suppress(DuoscopeError):  # the images can be read without it
            folders |= indexed_folders(source.location_of(name))
    return folders


def _find_patients_below(roles: FolderRoles, level: _Level) -> None:
    """The first level below the classes whose names are ids, or else the next level, if each class has many there."""
    below = Counter(label for label, _ in {folder[:2] for folder in level.folders if len(folder) > 1})
    are_many = min(below.values(), default=0) >= _MANY_FOLDERS
    for depth in range(1, max(map(len, level.folders))):
        names = {folder[depth] for folder in level.folders if len(folder) > depth}
        if folder_names.are_ids(names) or (depth == 1 and are_many and any(re.search(r"\d", name) for name in names)):
            finding = "the patients' folders within the classes"
            roles.group = PathRule(level.capturing(depth=depth), finding, folder_names.are_surely_patients(names))
            roles.group_is_settled = depth == 1 and are_many
            return
    if are_many:
        roles.group = PathRule(level.capturing(depth=1), "the many folders within each class")
        roles.group_is_settled = True
