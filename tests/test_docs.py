"""The manual's commands and programs, run as they are written, on phantoms and with small settings added.

Each page starts in a workspace of its own, with the files and the models that its examples take for granted.
"""

import itertools
import json
import re
import shlex
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest
import typer
import yaml

import duoscope
from duoscope.cli.main import app
from duoscope.config.jobs.build import DEFAULT_FEATURES
from duoscope.data.images.phantoms import write_phantoms
from tests.support import QUICK_FLAGS, flags, read_rows, save_random_weights, served, wait_until, write_rows

ROOT = Path(__file__).parents[1]
ENCODER = DEFAULT_FEATURES[0].removeprefix("timm/")
#: tests/test_plugins.py runs extending.md.
PAGES = [ROOT / "README.md", *sorted(set(ROOT.glob("docs/*.md")) - {ROOT / "docs/extending.md"})]
#: These are only checked against the command's options.
NOT_RUN = (
    "duoscope (submit|jobs) ",  # make test-cluster runs them
    "duoscope ui",  # it never ends
    "duoscope doctor",  # tests/cluster/test_nodes.py
    "--features .*(sentence|clip)/",  # tests/features/test_encoders.py
    "duoscope serve figures +# the page above",  # serving.md has the same line
    "--host 0.0.0.0",  # no test listens beyond loopback
)
OCT_CLASSES = {"CT": "CNV", "MR": "DME", "US": "DRUSEN", "MC": "NORMAL"}


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.fixture(scope="module")
def files(tmp_path_factory, weights):
    """The reader's working folder."""
    folder = tmp_path_factory.mktemp("reader")
    rows = read_rows(write_phantoms(folder / "phantoms", 112))
    for number, row in enumerate(rows):
        row |= {"id": f"fig-{number}", "group": f"patient-{number // 2}", "year": 2010 + number % 10}
        row["label"] = row["label"].replace("XR", "MR")
        row["caption"] = row["caption"].replace("cyst", "pleural effusion").replace("nodule", "liver abscess")
        place = folder / ("scans" if number < 64 else "new-site" if number < 104 else "new-scans")
        (place / OCT_CLASSES[row["label"]]).mkdir(parents=True, exist_ok=True)
        shutil.copy(row["image"], place / OCT_CLASSES[row["label"]])
    rows[60]["id"] = "fig-204"
    for name, part in {"figures": rows[:64], "archive": rows[64:104], "new": rows[104:]}.items():
        write_rows(folder / f"{name}.csv", part)
    shutil.copy(rows[-1]["image"], folder / "scan.png")

    inside = [{"image": f"images/{Path(row['image']).name}", "diagnosis": row["label"]} for row in rows]
    write_rows(folder / "phantoms/phantoms.csv", inside)
    shutil.make_archive(folder / "scans", "zip", folder / "phantoms")
    words = ["effusion", "abscess", "calcification", "small", "round", "solitary"]
    write_rows(folder / "topics.csv", [{"id": word, "text": word} for word in words])
    judged = (f"{word} 0 {row['id']} {int(word in row['caption'])}\n" for word in words for row in rows[:64])
    (folder / "qrels.txt").write_text("".join(judged))

    shutil.copytree(weights, folder / "weights")
    save_random_weights(ENCODER, folder / "weights", (4, 3, 32, 32))
    return folder


def made_small(words):
    """The flags that make a job take seconds, and keep it from the hub."""
    line = " ".join(words)
    if words[0] not in ("build", "train", "tune", "run"):
        return []
    if words[0] == "build" or re.search("job.yaml|fusion", line):
        trials = ["--trials", "3"] * (words[0] == "tune")
        return [*QUICK_FLAGS, *flags({"encoder.weights": "weights", "encoder.size": 32, "concept.words": 8}), *trials]
    settings = {"weights": "weights", "train.epochs": 1, "train.classifier_epochs": 1}
    if "--from" not in words:
        settings |= {"network.height": 32, "network.width": 32, "network.hidden": 8}
    if words[0] == "train" and "--from" not in words:
        settings["network.encoder"] = "test_resnet.r160_in1k"
    return flags(settings | {"tune": {"trials": 1, "recheck": 0}, "run": {"seeds": 0}}.get(words[0], {}))


class Reader:
    """Someone who types a page's lines in turn."""

    def __init__(self, servers, capsys):
        self.servers, self.capsys, self.client = servers, capsys, None

    def run(self, words):
        """What the command prints."""
        self.capsys.readouterr()
        assert not app(words, standalone_mode=False), words
        return self.capsys.readouterr().out

    def check_answer(self, words, printed):
        """The phantoms' classes and words are known, so each kind of command has a right answer."""
        if words[0] in ("build", "train", "tune", "index"):
            [name] = re.findall(r"^Model +(\S+)$", printed, re.MULTILINE)
            assert set(duoscope.load(name).classes) <= {*OCT_CLASSES, *OCT_CLASSES.values()}
            if words[0] == "build" and "cld" in words[-1]:
                assert float(re.search(r"^Accuracy +(\S+)", printed, re.MULTILINE)[1]) > 0.8
        elif words[:2] == ["models", "promote"]:
            assert duoscope.load(words[2].partition(":")[0]).name == words[2]
        elif words[0] == "classify" and "--out" not in words:
            self.check_classifications(words[1], printed, json.loads(self.run([*words, "--json"])))
        elif words[0] == "search" and "--out" not in words:
            self.check_hits(words, printed, json.loads(self.run([*words, "--json"]))["hits"])

    def check_classifications(self, model, printed, answers):
        assert answers
        for answer in answers:
            assert answer["id"] in printed
            assert sum(answer["probabilities"].values()) == pytest.approx(1, abs=1e-4)
            if answer["id"] == "scan.png" and model == "figures":
                assert answer["label"] == "MC"

    def check_hits(self, words, printed, hits):
        assert hits
        assert all(hit["id"] in printed for hit in hits)
        assert [hit["score"] for hit in hits] == sorted((hit["score"] for hit in hits), reverse=True)
        for finding in ("effusion", "abscess"):
            if finding in " ".join(words):
                assert finding in hits[0]["caption"]

    def type(self, line):
        program, *words = shlex.split(line, comments=True)
        if program == "curl":
            self.curl(words)
        elif program != "duoscope":
            assert program in ("make", "pip", "source", "export"), f"no test runs {line}"
        elif any(re.search(pattern, line) for pattern in NOT_RUN):
            self.parse(words)
        elif words[0] == "serve":
            self.client = self.servers.enter_context(served(*words[1:]))
        else:
            self.check_answer(words, self.run([*words, *made_small(words)]))
            if self.client and words[:2] in (["models", "promote"], ["models", "rollback"]):
                champion = duoscope.load(words[2].partition(":")[0]).name
                wait_until(lambda: self.client.get("/healthz").json()["model"] == champion, 60)

    def parse(self, words):
        command = typer.main.get_command(app)
        while hasattr(command, "commands"):
            command, words = command.commands[words[0]], words[1:]
        command.make_context("duoscope", words)

    def curl(self, words):
        words = [word.replace("localhost:8000", str(self.client.base_url)) for word in words]
        answer = subprocess.run(["curl", "--fail", "--noproxy", "*", *words], capture_output=True, text=True)
        assert '"model":' in answer.stdout, answer.stderr


#: What a page takes for granted.
FIGURES = "duoscope build figures.csv --name figures --features cld,text"
RETINA = "duoscope train scans/ --name retina"
GIVEN = {
    "data.md": [FIGURES],
    "search.md": [FIGURES],
    "evaluation.md": [FIGURES],
    "privacy.md": [FIGURES],
    "serving.md": [FIGURES],
    "models.md": [FIGURES, FIGURES, "duoscope build figures.csv --name retina --features cld"],
    "tuning.md": [RETINA],
}


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_a_pages_examples_run(page, ray_running, files, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("DUOSCOPE_HOME", str(tmp_path / "home"))
    monkeypatch.chdir(shutil.copytree(files, tmp_path / "work"))
    for text in (text for language, text in blocks(page) if language == "yaml"):
        if name := re.match(r"# (\S+\.yaml)\n", text):
            Path(name[1]).write_text(text)
        assert yaml.safe_load(text)
    with ExitStack() as servers:
        reader = Reader(servers, capsys)
        for language, text in [("sh", "\n".join(GIVEN.get(page.name, []))), *blocks(page)]:
            if language == "python":
                exec(text, {"duoscope": duoscope})
            for line in text.splitlines() if language == "sh" else ():
                reader.type(line)


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


def test_every_link_leads_somewhere():
    for page in itertools.chain(ROOT.glob("*.md"), ROOT.glob("docs/*.md")):
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), (page.name, file)
            assert not anchor or anchor in anchors(target), (page.name, file, anchor)
