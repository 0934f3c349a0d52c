"""CLD, EHD, CEDD and FCTH together on one core, against an estimate of LIRE.

LIRE is not run. On the first 300 figures it was measured to take 16.6 times as long for the four as Pillow takes
to open and load the same JPEGs. This times Pillow and our descriptors, so `ratio` is an estimate.
"""

from harness import parser, report, timed
from PIL import Image

from duoscope.config.jobs.base import DataSettings
from duoscope.data.images.decode import Preprocessing
from duoscope.data.load import read_collection
from duoscope.features.base import Picture
from duoscope.features.registry import feature_class

LIRE_OVER_PILLOW = 16.6


def main() -> None:
    arguments = parser(__doc__, "figures/figures.csv").parse_args()
    paths = read_collection(DataSettings(path=arguments.data))["image"][:300]
    features = [feature_class(name)(name) for name in ("cld", "ehd", "cedd", "fcth")]
    images = [Preprocessing().decode(path) for path in paths]

    def load() -> None:
        for path in paths:
            Image.open(path).load()

    def describe() -> None:
        for image in images:
            picture = Picture(image)
            for feature in features:
                feature.extract([picture])

    rounds = [(timed(load)[0], timed(describe)[0]) for _ in range(5)]
    pillow, ours = (1000 * min(seconds) / len(paths) for seconds in zip(*rounds, strict=True))
    results = {"ratio": LIRE_OVER_PILLOW * pillow / ours, "estimate": True, "ours_ms": ours, "pillow_ms": pillow}
    report(results | {"images": len(paths)}, arguments.json)


if __name__ == "__main__":
    main()
