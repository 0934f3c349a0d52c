"""Seeded random collections, in blocks of a few rows, against a plain scan and against a fresh index."""

import operator

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from duoscope.config.search import BlendSettings, SearchOptions
from duoscope.data.collection import Collection
from duoscope.data.images.decode import Preprocessing
from duoscope.data.privacy.split_record import SplitRecord
from duoscope.data.vectors import Vectors
from duoscope.features.base import unit_rows
from duoscope.features.descriptors.cld import ColorLayout
from duoscope.features.descriptors.concept import Concepts
from duoscope.features.feature_set import FeatureSet
from duoscope.features.text import Keywords
from duoscope.models.classifier import PipelineClassifier
from duoscope.models.loading import open_model
from duoscope.models.pipeline import Pipeline
from duoscope.search.evidence import Source
from duoscope.search.index import blocks
from duoscope.search.index.index import Index
from duoscope.search.index.storage import index_column
from duoscope.search.ranking.top_k import Dot
from tests.support import assert_alike

WORDS = ["cyst", "liver", "thrombus", "thrombosis", "renal", "öde", "mass", "left"]
CLASSES = ["CT", "MR", "US"]
KEYWORDS = Keywords.configure("text", None)
FEATURES = {"concept": Concepts("concept"), "cld": ColorLayout("cld"), "text": KEYWORDS.fit(KEYWORDS.extract(WORDS))}
seeded = settings(max_examples=30, deadline=None, derandomize=True, database=None)
seeds, fusions = st.integers(0, 10**6), st.sampled_from(["blend", "mlr", "equal"])


@pytest.fixture(autouse=True, scope="module")
def small_blocks():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(blocks, "MOST_ROWS", 16)
        patch.setattr(blocks, "FEWEST_ROWS", 5)
        yield


def draw_items(random, count, prefix=""):
    """Some lack a part, all of them may, and many are alike."""
    appearances = unit_rows(random.standard_normal((12, 80)) + 1).astype(np.float32)
    images, texts = random.choice([0, 0.8, 1], 2, p=[0.1, 0.6, 0.3])
    items = []
    for number in range(count):
        appearance = appearances[random.integers(12)] + random.choice([0, 0.01, 0.2]) * random.standard_normal(80)
        image = random.random() < images
        items.append(
            {
                "id": f"{prefix}{random.integers(100)}-{number}",
                "caption": " ".join(random.choice(WORDS, random.integers(1, 6)))
                if not image or random.random() < texts
                else None,
                "label": random.choice([*CLASSES, None]),
                "group": random.choice(["a", "b", "c", "d", None]),
                f"{prefix}year": random.choice(["9", "2010", "2009-12-31", "2011-01-05", "2015.5", "unknown", None]),
                "concept": unit_rows(appearance[None])[0].astype(np.float32) * image,
                "cld": random.integers(1, 30, 33, dtype=np.uint8) * np.uint8(image),
                "classes": random.dirichlet([0.3] * 3),
            }
        )
    return items


def index_of(items):
    names = dict.fromkeys(name for item in items for name in item if name not in (*FEATURES, "classes"))
    collection = Collection.of({name: [item.get(name) for item in items] for name in names}, "")
    present = dict.fromkeys(FEATURES, np.array([item["cld"].any() for item in items])) | {
        "text": collection.has("caption")
    }
    columns = {
        name: index_column(
            feature, np.array([item.get(name) for item in items]), lambda: collection.texts, present[name]
        )
        for name, feature in FEATURES.items()
        if present[name].any()
    }
    jpegs, probabilities = [item["id"].encode() for item in items], np.array([item["classes"] for item in items])
    return Index.of(collection, columns, probabilities, np.zeros(len(items)), jpegs.__getitem__)


def pipeline_of(index):
    classifier = PipelineClassifier(features=FeatureSet.of(FEATURES.values()))
    pipeline = Pipeline(job={}, preprocessing=Preprocessing(), classifier=classifier, splits=SplitRecord(), index=index)
    pipeline.classes = CLASSES
    return pipeline


def draw_query(random, items):
    """It has a part that the items have."""
    like = items[random.integers(len(items))]
    vectors = Vectors({}, {}, 1)
    if like["cld"].any():
        for name in ("concept", "cld"):
            vectors.add(name, like[name][None], np.ones(1, bool))
    text = " ".join(random.choice([*WORDS, "MRI"], random.integers(not like["cld"].any(), 4)))
    liked = [items[row]["id"] for row in random.integers(len(items), size=random.integers(2))]
    return Source(vectors, [text]), {"liked": liked}


def search(pipeline, query, **options):
    asked = SearchOptions.parse({"k": 999, **query[1], **options})
    return pipeline.query_of(query[0], asked).answer(asked)


def scene(seed):
    random = np.random.default_rng(seed)
    items = draw_items(random, random.integers(1, 150))
    return items, pipeline_of(index_of(items)), draw_query(random, items)


@seeded
@given(seeds, st.integers(1, 30))
def test_the_shortlist_loses_nothing_and_ties_go_to_the_earlier_item(seed, k):
    items, pipeline, query = scene(seed)
    fused = pipeline.query_of(query[0], SearchOptions(**query[1])).fuse("blend")
    vectors, scores = np.array([item["concept"] for item in items], float), np.zeros(len(items))
    for share in fused.shares.values():
        scores += (vectors @ share.query + share.offset) * vectors.any(axis=1) if isinstance(share, Dot) else share
    found = fused.rank(k)
    assert found.scores == pytest.approx(np.sort(scores[fused.matches])[::-1][:k], abs=1e-5)
    assert found.scores == pytest.approx(scores[found.rows], abs=1e-5)
    ranked = list(zip(-found.scores, found.rows, strict=True))
    assert ranked == sorted(ranked)


@seeded
@given(seeds, fusions)
def test_shares_add_up_to_the_score_and_weights_to_one(seed, fusion):
    _, pipeline, query = scene(seed)
    found = search(pipeline, query, fusion=fusion)
    assert sum(found["weights"].values()) == pytest.approx(1)
    for hit in found["hits"]:
        assert hit["contributions"].keys() == found["weights"].keys()
        assert sum(hit["contributions"].values()) == pytest.approx(hit["score"], abs=1e-12)


@seeded
@given(seeds, fusions, st.integers(3, 40), st.sampled_from([[], ["group"]]))
def test_pages_join_up_to_the_whole_ranking(seed, fusion, k, collapse):
    _, pipeline, query = scene(seed)
    whole, pages = search(pipeline, query, fusion=fusion, collapse=collapse)["hits"], []
    while not pages or pages[-1]["more"]:
        pages.append(search(pipeline, query, fusion=fusion, collapse=collapse, k=k, offset=k * len(pages)))
    assert [hit for page in pages for hit in page["hits"]] == whole
    assert len(pages) == max(-(-len(whole) // k), 1)


def year_is(compare, limit):
    return lambda item: item["year"] not in (None, "unknown") and compare(float(item["year"].split("-")[0]), limit)


CONDITIONS = {
    ("class=ct",): lambda item: (item["label"] or CLASSES[item["classes"].argmax()]) == "CT",
    ("label!=MR",): lambda item: item["label"] != "MR",
    ("group=a", "group = c"): lambda item: item["group"] in ("a", "c"),
    ("group=",): lambda item: item["group"] is None,
    ("year>=2010",): year_is(operator.ge, 2010),
    ("year<2015.5",): year_is(operator.lt, 2015.5),
}


@seeded
@given(seeds, fusions, st.integers(1, 10), st.sets(st.sampled_from(list(CONDITIONS)), min_size=1, max_size=2))
def test_a_filter_applies_before_the_top_k_and_changes_no_score(seed, fusion, k, chosen):
    items, pipeline, query = scene(seed)
    chosen = {conditions[0][:5]: conditions for conditions in sorted(chosen)}.values()
    passing = {item["id"] for item in items if all(CONDITIONS[conditions](item) for conditions in chosen)}
    expected = [hit for hit in search(pipeline, query, fusion=fusion)["hits"] if hit["id"] in passing]
    where = [condition for conditions in chosen for condition in conditions]
    assert search(pipeline, query, fusion=fusion, k=k, where=where)["hits"] == expected[:k]


@seeded
@given(seeds, st.lists(st.tuples(st.sampled_from([0, 0.05, 0.6]), st.integers(0, 40)), min_size=1, max_size=3))
def test_appending_and_removing_gives_a_fresh_index(tmp_path_factory, seed, changes):
    random = np.random.default_rng(seed)
    items = draw_items(random, random.integers(1, 80))
    pipeline = pipeline_of(index_of(items))
    files = None
    for number, (removed, appended) in enumerate(changes):
        keep = random.random(len(items)) >= removed
        added = draw_items(random, appended, f"new{number}")
        keep[0] |= not added
        items = [item for item, kept in zip(items, keep, strict=True) if kept] + added
        folder = tmp_path_factory.mktemp("version")
        pipeline.with_index(pipeline.index.changed(keep, index_of(added) if added else None)).save(folder, files)
        pipeline = open_model(folder)
        pipeline.name = ""
        pipeline.classes = CLASSES
        files = pipeline.files

    fresh = pipeline_of(index_of(items))
    for fusion, tolerance in (("blend", 1e-5), ("equal", 1e-3)):  # BLAS rounds by block, and rescaling magnifies it
        query = draw_query(random, items)
        assert_alike(search(pipeline, query, fusion=fusion), search(fresh, query, fusion=fusion), tolerance)
    for row, item in enumerate(items):
        assert (pipeline.index.row_of(item["id"]), pipeline.index.thumbnail(row)) == (row, item["id"].encode())


def test_bm25_is_that_of_bm25s_and_the_cosine_that_of_scikit_learn():
    import bm25s
    from sklearn.feature_extraction.text import TfidfVectorizer

    items = [item for item in draw_items(np.random.default_rng(1), 90) if item["caption"]]
    postings, stems = index_of(items).columns["text"], list(KEYWORDS.extract([item["caption"] for item in items]))
    [query] = KEYWORDS.extract(["renal cysts left mass"])
    outside = bm25s.BM25(k1=0.6, b=0.75)
    outside.index([list(one.elements()) for one in stems], show_progress=False)
    np.testing.assert_allclose(
        postings.bm25(query, BlendSettings(related=0)), 1.6 * outside.get_scores(list(query)), 1e-5
    )

    tfidf = TfidfVectorizer(analyzer=lambda terms: terms.elements(), sublinear_tf=True)
    expected, found = (tfidf.fit_transform(stems) @ tfidf.transform([query]).T).toarray()[:, 0], postings.cosine(query)
    np.testing.assert_allclose(found / found.max(), expected / expected.max(), 1e-5)


def test_a_relative_of_a_word_counts_for_less_than_the_word():
    postings = index_column(KEYWORDS, None, lambda: ["thrombosis", "thrombus", "throat"], np.ones(3, bool))
    scores = postings.bm25(KEYWORDS.extract(["thrombus"])[0], BlendSettings())
    assert scores / scores[1] == pytest.approx([0.65, 1, 0])
