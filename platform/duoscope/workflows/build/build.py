"""`build`: features, an SVM for each, a combiner over them, and an index (the retrieval paper's Fig. 1)."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

import numpy as np

from duoscope.cluster.executors.extract import fill_cache
from duoscope.cluster.runtime import runtime
from duoscope.config.jobs.build import PAPER_FEATURES, BuildJob
from duoscope.config.space import fill_svm_grid
from duoscope.data.collection import Collection
from duoscope.data.images.decode import Preprocessing
from duoscope.data.load import load_collection
from duoscope.data.splits import SplitRecord, assign_splits, identity_hashes, resolve_leaks
from duoscope.errors import DuoscopeError
from duoscope.evaluation.report.common_sections import data_section, job_section
from duoscope.evaluation.report.document import Report, Section
from duoscope.evaluation.report.pipeline_sections import surfaces_section
from duoscope.evaluation.retrieval import read_judged_topics
from duoscope.features.base import Feature
from duoscope.features.extraction import Extraction
from duoscope.features.registry import feature_class
from duoscope.features.thumbnail import THUMBNAILS
from duoscope.host.progress import step
from duoscope.models.pipeline import Pipeline
from duoscope.storage.model_format import fingerprint
from duoscope.tracking.runs import Run
from duoscope.workflows.apply.held_out import assess_pipeline, unseen_rows
from duoscope.workflows.build.fit_svms import SvmTraining
from duoscope.workflows.build.index import make_index
from duoscope.workflows.recording import record_results
from duoscope.workflows.registry.register import headline_tags, register_model
from duoscope.workflows.registry.resolve import load_network, previous_splits
from duoscope.workflows.resuming import resumable_run

if TYPE_CHECKING:
    from duoscope.workflows.tune.fusion_search import FusionSearch


def build(
    job: BuildJob, parent: Run | None = None, preface: Sequence[Section] = (), search: "FusionSearch | None" = None
) -> dict[str, Any]:
    """With a `search`, the fusion is tuned on some of the job's topics, and only the others are reported on."""
    work = Build(job)
    key = (
        fingerprint(work.key(), search.job.model_dump(mode="json"), search.split(work.topics)[1][1]) if search else None
    )
    collection, training = work.collection, work.training
    with resumable_run(key or work.key(), work.described, collection, parent, twins=True) as (run, folder):
        with runtime() if training and training.on_ray else nullcontext():
            extracted = fill_cache(work.extraction)
            with step("Encoding", quiet=True):
                fitted = work.fit_features()
                ood_detector = training.familiarity(work.extraction, fitted) if training else None
                vectors = work.extraction.vectors(fitted.values(), ood_detector)
            if training:
                training.prepare(fitted, vectors)
                trials = training.search(run, folder)
                run.log({"chosen": training.chosen})

        with step("Fitting and indexing"):
            known, ensemble = (training.fit(), training.ensemble) if training else ({}, None)
            parts, splits = {name: feature.part for name, feature in fitted.items()}, work.splits()
            pipeline = Pipeline(
                work.described,
                work.extraction.preprocessing,
                parts,
                fitted.__getitem__,
                ensemble,
                ood_detector,
                lambda: splits,
            )
            pipeline.index = make_index(pipeline, work.extraction, vectors, known)
        if search:
            work.topics = search.run(pipeline, work.topics, run, folder)
            work.described["fusion"], preface = pipeline.blend.model_dump(), search.sections

        with step("Evaluating"):
            report = Report(job.name, f"A pipeline built on {job.data.path.name}. Run {run.id}.", notes=work.notes)
            rows, described, left_out = unseen_rows(pipeline, collection, kept=job.data.leaks == "keep")
            if left_out:
                report.notes.append(f"{left_out:,} {described} were left out: a fit has seen their image or group.")
            held_out = collection.where(rows), vectors.take(np.flatnonzero(rows))
            metrics = assess_pipeline(pipeline, report, *held_out, described, work.topics)
            if training:
                report.sections.append(surfaces_section(training.surfaces, training.fold_count))
                metrics |= {"cross_validation": training.scores, "best": training.chosen, "trials": trials}
            report.sections = [*preface, *report.sections, data_section(collection), job_section(work.described)]
            place = record_results(run, metrics, report)
            model = register_model(run, job.name, pipeline.save, headline_tags("pipeline", metrics))
    return {**model, "report": place, "items": len(collection), "extracted": extracted, **metrics}


class Build:
    """A build's inputs. Whatever can be refused is refused here, before the long work."""

    def __init__(self, job: BuildJob, checked: Collection | None = None) -> None:
        kinds = {name: feature_class(name) for name in job.features}
        networks = {name: load_network(name.partition("/")[2]) for name in kinds if name.startswith("network/")}
        names = [f"network/{networks[name].name}" if name in networks else name for name in kinds]
        combiner = job.combiner or ("mlr" if set(kinds) == set(PAPER_FEATURES) else "product")
        self.job = job = job.model_copy(update={"features": names, "svm": fill_svm_grid(job.svm), "combiner": combiner})
        self.described = job.model_dump(mode="json")

        self._seen, self._earlier = SplitRecord(), previous_splits(job.name)
        for network in networks.values():
            self._seen.add(network.splits.splits)
        self._earlier.splits |= self._seen.splits  # rows keep the split that they had for the network
        collection, self.notes = resolve_leaks(checked or load_collection(job.data), job.data)
        self.collection = collection = assign_splits(collection, job.data, self._earlier, need_val=bool(networks))
        self.training = SvmTraining(collection, job, self._seen) if collection.label_counts else None
        self.notes += self.training.notes if self.training else []
        self.topics = read_judged_topics(job, collection)

        has = {"image": collection.has("image").any(), "text": any(collection.texts)}
        self.features = [
            kind(name, networks[given].feature.settings, networks[given].feature.state)
            if given in networks
            else kind.configure(name, job)
            for name, (given, kind) in zip(names, kinds.items(), strict=True)
            if has[kind.part]
        ]
        if not self.features:
            raise DuoscopeError(
                f"{collection.source} has nothing for {', '.join(kinds)} to read. Choose other features."
            )
        self.extraction = Extraction(collection, [*self.features, THUMBNAILS], Preprocessing())
        self._not_held_out = ~(collection.in_split("test") | collection.in_split("val"))
        self._fitted_on = self.training.mask if self.training else self._not_held_out

    def fit_features(self) -> dict[str, Feature]:
        fitted = {}
        for feature in self.features:
            # A part that no training row has can still be searched, as in a build without labels.
            rows = self._fitted_on if self._fitted_on[self.extraction.present(feature)].any() else self._not_held_out
            fitted[feature.name] = self.extraction.fit(feature, rows, self.job.seed)
        return fitted

    def splits(self) -> SplitRecord:
        """Who was in which split. What a network among the features trained or stopped on counts as fitted on."""
        record = SplitRecord.of(self.collection, self._earlier)
        record.add({key: "train" for keys in identity_hashes(self.collection.where(self._fitted_on)) for key in keys})
        record.add({key: "train" for key, split in self._seen.splits.items() if split != "test"})
        return record

    def key(self) -> str:
        weights = [feature.encoding_key() or feature.extraction_key() for feature in self.features]
        return fingerprint(self.described, self.collection.fingerprint(), weights)
