"""MAP of each fusion and of each single feature, on the given topics and on rule-made ones of other kinds.

Every judgment is made by rule from captions, labels and articles. The other wordings were written by a language
model. The default fusion was chosen on one half of each kind; the other half was only reported on.
"""

import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from enlarged import real_pipeline
from harness import parser, report, scratch_workspace

from duoscope.data.topics import read_judgments, read_topics
from duoscope.evaluation.retrieval import Runs
from duoscope.evaluation.trec import TrecEvaluator
from duoscope.models.pipeline import Pipeline
from duoscope.search.evidence import Source
from duoscope.search.ranking.paper import similarity, weighted_sum

REWORDED = dict(
    pair.split("=")
    for pair in """abscess=pus collection, aneurysm=arterial bulge, aortic=aorta, atrium=atrial, bladder=vesical,
    brain=cerebral, calcification=calcified, carotid=neck artery, catheter=tube, cervical=neck, consolidation=pneumonia,
    cystic=cyst, dilated=dilatation, edema=swelling, effusion=fluid, femur=femoral, fistula=abnormal connection,
    fracture=broken bone, hematoma=blood collection, hernia=herniation, kidney=renal, knee=knee joint, liver=hepatic,
    lumbar=lower back, lung=pulmonary, lymph=nodes, mandible=lower jaw, metastasis=metastatic, nodule=nodular,
    occlusion=occluded, pancreas=pancreatic, pelvis=pelvic, pulmonary=lung, spine=spinal, stenosis=narrowing,
    stent=stenting, thrombus=thrombosis, uterus=uterine, ventricle=ventricular""".replace("\n    ", " ").split(", ")
)
TRANSLATED = {
    "German": "abscess=Abszess, brain=Gehirn, bladder=Harnblase, effusion=Erguss, fracture=Knochenbruch, kidney=Niere, "
    "knee=Knie, liver=Leber, lung=Lunge, mandible=Unterkiefer, pelvis=Becken, spine=Wirbelsäule, uterus=Gebärmutter",
    "French": "abscess=abcès, brain=cerveau, bladder=vessie, effusion=épanchement, hernia=hernie, kidney=rein, "
    "knee=genou, liver=foie, lung=poumon, mandible=mâchoire, pelvis=bassin, spine=rachis, ventricle=ventricule",
}
MODALITIES = {"CT": "CT", "MR": "MRI", "XR": "x-ray", "US": "ultrasound", "PT": "PET"}

#: Its kind; what decides its half; its query; its judgments; and (n,) the items that may be hits, if not all.
Made = tuple[str, str, Source, dict[str, int], np.ndarray | None]


def with_text(pipeline: Pipeline, images: Source, text: str) -> Source:
    """Spares encoding the images again."""
    texts = [text] * len(images.texts)
    vectors = pipeline.encode([], texts)
    vectors.matrices |= images.vectors.matrices
    vectors.present |= images.vectors.present
    vectors.novelty = images.vectors.novelty
    vectors.structure = images.vectors.structure
    return Source(vectors, texts)


def make_topics(pipeline: Pipeline, folder: Path) -> Iterator[Made]:
    items = pipeline.index.items
    ids, labels, groups = (np.array(items[column], object) for column in ("id", "label", "group"))
    given = read_judgments(folder / "qrels.txt")
    label_of = dict(zip(ids, labels, strict=True))
    words = set()
    for topic in read_topics(folder / "topics.csv"):
        word = topic.text
        both = given[topic.id]  # the items with the word, in the images' modality
        label = next(label_of[item] for item, grade in both.items() if grade)
        anywhere = dict.fromkeys(ids[[word in text.lower() for text in items.texts]], 1)
        images = pipeline.source(None, topic.images)
        with_images = with_text(pipeline, images, word)
        yield "given", word, with_images, both, None
        yield "any modality, with images", word, with_images, anywhere, None
        yield "images alone, for the class", word, images, dict.fromkeys(ids[labels == label], 1), items.has("label")
        yield "images alone, for the finding", word, images, both, None
        yield "modality named", word, pipeline.source(f"{word} {MODALITIES[label]}", None), both, None
        yield "reworded, with images", word, with_text(pipeline, images, REWORDED[word]), both, None
        if word not in words:
            words.add(word)
            yield "any modality", word, pipeline.source(word, None), anywhere, None
            yield "reworded", word, pipeline.source(REWORDED[word], None), anywhere, None
            for language, pairs in TRANSLATED.items():
                translated = dict(pair.split("=") for pair in pairs.split(", ")).get(word)
                if translated:
                    yield language, word, pipeline.source(translated, None), anywhere, None
    for group, count in Counter(groups).items():
        if 1 < count < 10 and group:  # a figure with its caption, to find its article's other figures
            rows = np.flatnonzero(groups == group)
            source = Source(pipeline.indexed_vectors(rows[:1]), items.take(rows[:1]).texts, rows=rows[:1])
            yield "same article", group, source, dict.fromkeys(ids[rows[1:]], 1), np.arange(len(ids)) != rows[0]


def measure(pipeline: Pipeline, topics: list[Made]) -> dict[str, dict[str, dict[str, float]]]:
    """MAP by half, kind and system."""
    ranker = Runs(pipeline.index)
    found = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    for kind, key, source, judgments, allowed in topics:
        query = pipeline.query_of(source)
        evaluator = TrecEvaluator({"topic": judgments})
        systems = {fusion: query.fuse(fusion) for fusion in ("blend", "mlr", "equal")}
        systems |= {name: weighted_sum({name: similarity(query.evidence, name)}, {name: 1}) for name in query.parts}
        for system, fused in systems.items():
            [precision] = evaluator.by_topic({"topic": ranker.hits(fused, allowed)})["map"]
            for half in ("reported on" if zlib.crc32(key.encode()) % 2 else "chosen on", "all"):
                found[half][kind][system.split("/")[0]].append(precision)
    return {
        half: {kind: {name: round(float(np.mean(v)), 3) for name, v in row.items()} for kind, row in kinds.items()}
        for half, kinds in found.items()
    }


def main() -> None:
    options = parser(__doc__, "figures/figures.csv")
    options.add_argument("--model", help="a build of that data; by default, the default build is made")
    options.add_argument("--half", choices=["chosen on", "reported on", "all"], nargs="+", default=["reported on"])
    arguments = options.parse_args()
    with scratch_workspace():
        pipeline = real_pipeline(arguments)
        found = measure(pipeline, list(make_topics(pipeline, arguments.data.parent)))
    report({f"{half}: {kind} ": row for half in arguments.half for kind, row in found[half].items()}, arguments.json)


if __name__ == "__main__":
    main()
