"""Finding a table's image, text and split columns by their values, and doubting headers that only look familiar."""

import re
from collections.abc import Sequence

import pyarrow.compute as pc

from duoscope.config.jobs.base import Column, as_option
from duoscope.data.images.decode import has_image_suffix
from duoscope.data.inference import vocabulary
from duoscope.data.inference.in_tables.labels import correspond
from duoscope.data.inference.plan import Plan
from duoscope.data.sources.finder import PathIndex, parts_of, without_first
from duoscope.data.sources.locating import SAMPLE, is_written_in_full, sample_of_names
from duoscope.data.sources.manifests import Manifest, headers_in
from duoscope.data.sources.paths import is_split
from duoscope.data.sources.read import chosen_columns
from duoscope.data.sources.source import HEADERS, Source
from duoscope.data.tables.columns import find_positions, visible_headers
from duoscope.data.tables.grid import Grid, Texts, count_distinct, sample_of, value_counts
from duoscope.data.tables.headers import as_list, plain, words_of
from duoscope.errors import DuoscopeError


def documented_headers(plan: Plan, grid: Grid, column: Column) -> list[str]:
    """The grid's headers that are `column`'s own name, or one that it goes by, while nothing is chosen for it."""
    if column in plan.data.columns:
        return []
    return [grid.header[position] for position in find_positions(grid, column, HEADERS, chosen_columns(plan.data))]


def respell_choices(plan: Plan, manifest: Manifest) -> None:
    """Write the user's headers as the table has them, for the rules that follow. One that it lacks is refused."""
    for column, choice in plan.data.columns.items():
        headers = headers_in(manifest.grid, choice) if column != "record" else []
        if headers:
            plan.set_column(column, headers if len(headers) > 1 else headers[0])


def has_full_paths(plan: Plan, manifest: Manifest) -> bool:
    """Whether the image column is known and leads straight to files, so that no folder need be listed."""
    grid = manifest.grid
    headers = as_list(plan.data.columns.get("image")) or documented_headers(plan, grid, "image")
    present = [header for header in grid.header if plain(header) in map(plain, headers)]
    if any(header in grid.embedded for header in present):
        return True
    parts = [part for header in present for part in manifest.by_table(grid[header])]
    return bool(parts) and all(is_written_in_full(manifest.source, table, cells) for table, cells in parts)


def needs_listing(plan: Plan, manifest: Manifest) -> bool:
    """Whether there is an image column, whose values must be looked up."""
    has_column = plan.data.columns.get("image") or documented_headers(plan, manifest.grid, "image")
    return bool(has_column) and not has_full_paths(plan, manifest)


def columns_naming_images(source: Source, grid: Grid) -> list[str]:
    """The headers whose values name the most images, or else whose rows each name a folder of images."""
    never = {grid.header[at] for name in ("label", "split") for at in find_positions(grid, name, HEADERS, {})}
    samples = {header: sample_of_names(grid[header]) for header in visible_headers(grid) if header not in never}
    documented = [grid.header[position] for position in find_positions(grid, "image", HEADERS, {})]

    def naming_folders(headers: Sequence[str]) -> dict[str, int]:
        counts = {header: _files_named(source.finder.folders, samples[header]) for header in headers}
        return {header: count for header, count in counts.items() if 2 * count > len(set(samples[header]))}

    scores = {header: _files_named(source.finder.files, sample) for header, sample in samples.items()}
    for header, sample in samples.items():
        # A grade or a patient's number may happen to name a file, but a column of images names nearly all of them.
        is_short = not all(map(_is_distinctive, sample))
        if is_short and 2 * count_distinct(grid[header]) < min(len(grid), len(source.image_listing.images)):
            scores[header] = 0
    if documented and not any(scores[header] for header in documented):
        scores = naming_folders(documented) or scores
    if not any(scores.values()):
        scores = naming_folders([header for header in samples if count_distinct(grid[header]) == len(grid) > 2])
    best = max(scores.values(), default=0)
    return [header for header, score in scores.items() if score > 0.9 * best]


def _is_distinctive(value: str) -> bool:
    """Whether a file of this name is no coincidence."""
    return len(value) > 4 and not value.isdecimal()


def _files_named(index: PathIndex, values: Sequence[str]) -> int:
    """How many different files the values name. Bare numbers must nearly all name one, or it is chance."""
    distinct = list(dict.fromkeys(value for value in values if len(value) < 1000))
    dropped = index.folders_to_drop(distinct)
    found = [index.ending_in(without_first(parts_of(value), dropped)) for value in distinct]
    count = len({paths[0] for paths in found if paths})
    return count if all(map(_is_distinctive, distinct)) or count >= 0.8 * len(distinct) else 0


def find_image_column(plan: Plan, manifest: Manifest) -> None:
    """The image column is the one whose values name files."""
    grid = manifest.grid
    documented = documented_headers(plan, grid, "image")
    if "image" in plan.data.columns or has_full_paths(plan, manifest):
        return
    if grid.embedded:
        if not documented and len(grid.embedded) == 1:
            plan.set_column("image", next(iter(grid.embedded)))
        return
    naming = _likeliest(columns_naming_images(manifest.source, grid), documented)
    if len(naming) > 1 and not _name_the_same_files(manifest.source, grid, naming):
        choices: list[str | list[str]] = [naming, *naming]
        lines = [f"  {as_option('data.columns.image', choice)}" for choice in choices]
        opening = f"{grid.source}: several columns name images. Read an item for each, or choose one:"
        raise DuoscopeError("\n".join([opening, *lines]))
    if naming:
        plan.set_column("image", naming[0])
    elif documented and _are_phrases(grid[documented[0]]):
        plan.set_column("image", None)
        plan.notes.append(f"{grid.source}: the column '{documented[0]}' holds no file names, so no image is read.")


def _likeliest(headers: list[str], documented: list[str]) -> list[str]:
    """A mask's column is not the image's, and a documented header or one with `image` in it comes first."""
    mask_words = vocabulary.MASK | vocabulary.OVERLAY | vocabulary.MAYBE_MASK
    headers = [header for header in headers if mask_words.isdisjoint(words_of(header))] or headers
    headers = [header for header in headers if header in documented] or headers
    return [header for header in headers if not vocabulary.CONTAINER.isdisjoint(words_of(header))] or headers


def _name_the_same_files(source: Source, grid: Grid, headers: Sequence[str]) -> bool:
    """Such as an id and a file name, whose first rows lead to one image."""

    def first_images(header: str) -> tuple[str, ...]:
        names = [parts_of(value or "")[-1:] for value in grid[header].slice(0, 5).to_pylist()]
        return tuple(min(source.finder.files.ending_in(name), default="") for name in names)

    return len(set(map(first_images, headers))) == 1


def _are_phrases(cells: Texts) -> bool:
    sample = sample_of(cells, SAMPLE)
    phrases = sum(value.count(" ") > 1 and not has_image_suffix(value) for value in sample)
    return 2 * phrases > len(sample)


def find_text_column(plan: Plan, manifest: Manifest) -> None:
    """Take a nested `caption`. Take a report's sections only where the table has nothing else, or was joined for them.

    A report usually states the label, so it is never added unasked to a table that already describes its images.
    """
    named = manifest.columns(plan.data)
    if not plan.is_open("caption") or "caption" in named.columns:
        return
    grid = manifest.grid
    free = named.others
    nested = [header for header in free if "." in header and plain(header.rpartition(".")[2]) == "caption"]
    phrases = [
        header
        for header in free
        if not set(vocabulary.TEXT).isdisjoint(words_of(header)) and _are_phrases(grid[header])
    ]
    sections = [header for header in free if plain(header) in ("findings", "impression")]
    sections = sections if set(sections).intersection(phrases) else []
    found = nested[:1] or sections or phrases[:1]
    if not found:
        return
    choice = found if len(found) > 1 else found[0]
    is_a_caption = "caption" in words_of(found[0])
    has_nothing_else = "image" not in named.columns and "title" not in named.columns
    if is_a_caption or has_nothing_else or plan.data.join:
        plan.set_column("caption", choice)
        plan.guess("text", " and ".join(f"the column '{header}'" for header in found))
    else:
        plan.state("text", f"none; to search '{found[0]}', give {as_option('data.columns.caption', choice)}")


def find_split_column(plan: Plan, manifest: Manifest) -> None:
    """The split column is the one whose values are splits. A `subset` or `set` of anything else is not."""
    if not plan.is_open("split"):
        return
    grid = manifest.grid
    documented = documented_headers(plan, grid, "split")
    if any(plain(header) == "split" or any(map(is_split, value_counts(grid[header]))) for header in documented):
        return
    for header in visible_headers(grid):
        if 1 < count_distinct(grid[header]) <= 6 and all(map(is_split, value_counts(grid[header]))):
            plan.set_column("split", header)
            plan.guess("splits", f"the column '{header}'")
            return
    if documented:
        plan.set_column("split", None)
        plan.guess("splits", f"none: the column '{documented[0]}' holds neither train, val nor test")


def doubt_documented_headers(plan: Plan, manifest: Manifest) -> None:
    """Set aside a header that the user's pattern replaces, a `group` that is the class, and an `id` that is not one."""
    for column in ("label", "group", "split"):
        if plan.pattern_of(column) and documented_headers(plan, manifest.grid, column):
            plan.set_column(column, None)
    _doubt_group(plan, manifest.grid)
    if len(manifest.tables) == 1 and not manifest.grid.embedded:  # several tables may each number their rows afresh
        _doubt_id(plan, manifest.grid)


def _doubt_group(plan: Plan, grid: Grid) -> None:
    headers = documented_headers(plan, grid, "group")
    if len(headers) > 1:  # `Subject` beside `Group`
        people = [header for header in headers if not _holds_a_few_words(grid[header])]
        if len(people) == 1:
            plan.set_column("group", people[0])
    elif headers and _is_the_class(plan, grid, headers[0]):
        plan.set_column("group", None)
        plan.guess("groups", f"not the column '{headers[0]}', which would make each class one group")


def _doubt_id(plan: Plan, grid: Grid) -> None:
    """An `id` that a quarter of the images share with others is a patient's. A few repeats are the user's mistake."""
    ids = documented_headers(plan, grid, "id")
    images = as_list(plan.data.columns.get("image")) or documented_headers(plan, grid, "image")
    if len(ids) != 1 or len(images) != 1 or grid[ids[0]].null_count:
        return
    if 2 < count_distinct(grid[ids[0]]) <= 0.75 * count_distinct(grid[images[0]]):
        plan.set_column("id", None)
        if plan.is_open("group") and not documented_headers(plan, grid, "group"):
            plan.set_column("group", ids[0])
            plan.guess("groups", f"the column '{ids[0]}', which several images share")


def _holds_a_few_words(cells: Texts) -> bool:
    distinct = count_distinct(cells)
    if distinct > 6 or len(cells) < max(4 * distinct, 8):
        return False
    return not any(re.search(r"\d", value) for value in pc.unique(cells.drop_null()).to_pylist())


def _is_the_class(plan: Plan, grid: Grid, header: str) -> bool:
    if not _holds_a_few_words(grid[header]):
        return False
    labels = as_list(plan.data.columns.get("label")) or documented_headers(plan, grid, "label")
    if labels:
        return labels[0] in grid.header and correspond(grid[header], grid[labels[0]])
    return plain(header) == "group" and not documented_headers(plan, grid, "caption")
