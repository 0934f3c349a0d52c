import numpy as np
import pytest

from duoscope import DuoscopeError
from duoscope.data.attributes import SHIPPED, read_attributes
from duoscope.data.collection import Collection

ROWS = Collection.of({"id": ["1", "2", "3"], "label": ["CNV", "DME", "DME"]}, "it")


def read(tmp_path, text):
    (path := tmp_path / "attributes.csv").write_text(text)
    return read_attributes(path, ROWS, np.eye(2, dtype=bool)[ROWS.targets(["CNV", "DME"])])


def test_the_shipped_table_has_26_attributes_and_healthy_each_with_its_source():
    classes = ["CNV", "DME", "DRUSEN", "NORMAL"]
    found = read_attributes(None, Collection.of({"id": classes, "label": classes}, "it"), np.eye(4, dtype=bool))
    assert (len(found.names), len(found.vectors)) == (27, 4)
    assert found.by_class[3].tolist() == [0] * 26 + [1]
    assert (SHIPPED.read_text().count(",paper,"), SHIPPED.read_text().count(",model-written,")) == (7, 20)


@pytest.mark.parametrize(
    "text",
    [
        "attribute,source,CNV,DME,other\nfluid,paper,1,0,x\nexudates,,0,1,\n",
        "Class;fluid;exudates\ndme;no;TRUE\ncnv;1.0;0\n",
        "id,label,fluid,exudates\n1,CNV,1,0\n2,DME,0,0.5\n3,DME,0,1.5\nheld out,CNV,,\n",
    ],
    ids=["by attribute", "by class", "by image"],
)
def test_each_layout_gives_the_classes_their_vectors(tmp_path, text):
    found = read(tmp_path, text)
    assert found.names == ["fluid", "exudates"]
    np.testing.assert_array_equal(found.by_class, np.eye(2))
    np.testing.assert_array_equal(found.vectors[found.rows][1:].mean(axis=0), [0, 1])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("attribute,CNV,DME\nfluid,1,0\nTotal,1,0\n", "'Total' is a spreadsheet's total"),
        ("label,fluid\nCNV,1\n", "no attributes for 'DME'"),
        ("label,fluid\nCNV,1\nDME,much\n", "row 3, column fluid: 'much'"),
        ("label,fluid\nCNV,1\nDME,0\ndme,1\n", "'dme' twice"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, message):
    with pytest.raises(DuoscopeError, match=message):
        read(tmp_path, text)
