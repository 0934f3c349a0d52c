"""A cold `duoscope build` against the usual script for the same features (usual_build.py), as whole processes.

Both have the weights on disk, and cross-validate in as many folds. Ours starts from an empty workspace. It is then
built again with 1% more images, which should extract those and no others.
"""

import csv
from pathlib import Path

from harness import DUOSCOPE, parser, process, report, scratch_workspace
from PIL import Image, ImageOps


def main() -> None:
    options = parser(__doc__, "figures/figures-masked.csv")
    options.add_argument("--folds", type=int, default=10)
    arguments = options.parse_args()
    data: Path = arguments.data.absolute()
    build = [*DUOSCOPE, "build", "--name", "figures", "--json", "--set", f"svm.folds={arguments.folds}"]

    with scratch_workspace() as scratch:
        process("-c", "import timm; timm.create_model('mobilenetv3_large_100.ra_in1k', pretrained=True)")
        ours, built = process(*build, data)
        theirs, usual = process(Path(__file__).with_name("usual_build.py"), data, scratch / "usual", arguments.folds)
        added = with_more_images(data, scratch)
        again, rebuilt = process(*build, scratch / "more.csv")

    results = {"ratio": theirs / ours, "ours_seconds": ours, "usual_seconds": theirs}
    results |= {"usual_extracting_seconds": usual["extracting_seconds"], "usual_accuracy": usual["accuracy"]}
    results |= {"ours_accuracy": built["classification"]["accuracy"], "again_seconds": again}
    report(results | {"added": added, "extracted_again": rebuilt["extracted"]}, arguments.json)


def with_more_images(manifest: Path, folder: Path) -> int:
    """Write more.csv, which also has every hundredth image mirrored, without a label. Returns how many those are."""
    with manifest.open(newline="", encoding="utf-8-sig") as file:
        rows = [row | {"image": manifest.parent / row["image"]} for row in csv.DictReader(file)]
    more = [row | {"id": f"more-{row['id']}", "label": "", "split": ""} for row in rows[::100]]
    for number, row in enumerate(more):
        ImageOps.mirror(Image.open(row["image"])).save(path := folder / f"{number}.png")
        row["image"] = path
    with (folder / "more.csv").open("w", newline="", encoding="utf-8") as file:
        (writer := csv.DictWriter(file, list(rows[0]))).writeheader()
        writer.writerows(rows + more)
    return len(more)


if __name__ == "__main__":
    main()
