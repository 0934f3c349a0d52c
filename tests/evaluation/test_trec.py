"""Against the output of NIST's trec_eval on its own test files."""

import numpy as np
import pytest

from duoscope import DuoscopeError
from duoscope.data.topics import read_judgments, read_topics
from duoscope.evaluation.trec import MEASURES, TrecEvaluator, summarise


def read_run(path):
    run = {}
    for topic, _, item, _, score, *_ in map(str.split, path.read_text().splitlines()):
        run.setdefault(topic, {})[item] = float(score)
    return run


@pytest.mark.parametrize(
    ("output", "qrels", "results", "level"),
    [
        ("out.test", "qrels.test", "results.test", 1),
        ("out.test.aq", "qrels.test.with-comments", "results.test", 1),
        ("out.test.aqc", "qrels.test", "results.trunc", 1),
        ("out.test.aql", "qrels.rel_level", "results.test", 2),
    ],
)
def test_measures_match_to_four_decimals(outside_data, output, qrels, results, level):
    folder = outside_data / "trec_eval"
    expected = {
        (name, topic): value for name, topic, value in map(str.split, (folder / output).read_text().splitlines())
    }
    evaluator = TrecEvaluator(read_judgments(folder / qrels), level)
    by_topic = evaluator.by_topic(read_run(folder / results))
    for ours, theirs in MEASURES.items():
        assert f"{summarise(by_topic)[ours]:.4f}" == expected[theirs, "all"]
        for topic, value in zip(evaluator.topics, by_topic[ours], strict=True):
            assert f"{value:.4f}" == expected.get((theirs, topic), f"{value:.4f}")


def test_judged_only_map_ignores_unjudged_hits_and_an_empty_topic_scores_zero():
    evaluator = TrecEvaluator({"1": {"a": 1, "b": 0}, "2": {"a": 1}})
    found = evaluator.by_topic({"1": {"unjudged": 3.0, "b": 2.0, "a": 1.0}, "2": {}})
    np.testing.assert_allclose([found["map"], found["judged_map"]], [[1 / 3, 0], [1 / 2, 0]])


@pytest.mark.parametrize(
    ("read", "text", "message"),
    [
        (read_judgments, "1 0 a 1\n1 0 b\n", "line 2"),
        (read_judgments, "1 0 a 1\n1 0 a 0\n", "another grade"),
        (read_topics, "id,text\n1,a\n1,b\n", "row 3.*id of its own"),
        (read_topics, "id,text,images\n1,,\n", "row 2.*neither"),
    ],
)
def test_a_bad_line_is_named(tmp_path, read, text, message):
    path = tmp_path / "file.txt"
    path.write_text(text)
    with pytest.raises(DuoscopeError, match=message):
        read(path)
