import re

import pytest
import yaml
from jsonschema import Draft202012Validator

from duoscope.config.settings import find_preset
from tests.support import command


@pytest.fixture(scope="module")
def validators():
    schemas = {kind: yaml.safe_load(command("schema", kind).stdout) for kind in ("job", "space")}
    for schema in schemas.values():
        Draft202012Validator.check_schema(schema)
    return {kind: Draft202012Validator(schema) for kind, schema in schemas.items()}


def as_an_editor_reads(text):
    """In YAML 1.2, unlike PyYAML's 1.1, `1e-4` is a number."""

    class Loader(yaml.SafeLoader):
        pass

    Loader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"[\d.]+e[-+]?\d+$"), list("0123456789"))
    return yaml.load(text, Loader)


@pytest.mark.parametrize(("kind", "one"), [("job", ("oct", "jobs")), ("space", ("svm", "tune_spaces"))])
def test_every_preset_fits_its_schema(validators, kind, one):
    for preset in find_preset(*one).parent.glob("*.yaml"):
        validators[kind].validate(as_an_editor_reads(preset.read_text()))


@pytest.mark.parametrize(
    ("text", "valid"),
    [
        ("name: 7\ndata: a.csv\nfeatures: cld,text\nsvm.folds: 3\nsvm: {C: 1e-1}", True),
        ("kind: tune\nspace: svm\ntrain: {epochs: 2}\ndata.columns.label: dx", True),
        ("svm: {fold: 3}", False),
        ("svm.folds: 1", False),
        ("train: {epochs: 2}", False),
        ("kind: biuld", False),
        ("kind: train\nmodel: dual-stream", True),
        ("kind: train\nmodel: dual-steam", False),
    ],
)
def test_the_schema_takes_the_short_forms_and_marks_mistakes(validators, text, valid):
    assert validators["job"].is_valid(as_an_editor_reads(text)) == valid


def test_settings_are_described(validators):
    setting = validators["job"].schema["$defs"]["DataSettings"]["properties"]["skip_bad"]
    assert setting["description"].startswith("Leave out the rows")
