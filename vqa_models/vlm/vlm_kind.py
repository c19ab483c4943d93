"""The life of a trained `vlm` run: its inputs, its training, and its answers."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from articlenet.pipeline import articlenet_for
from kbtools import prerequisites
from kbtools.console.messages import argument, setting
from kbtools.console.progress import progress
from kbtools.datasets.dataset import Dataset, image_hash
from kbtools.datasets.example import Example
from kbtools.embeddings.sentence_encoder import SentenceEncoder
from kbtools.errors import BadInput
from kbtools.evaluation.accuracy import stemmed_score
from kbtools.training.loop import FitResult
from kbtools.training.runtime import Runtime
from kbtools.vision.dataset_photos import require_photos
from kbtools.vision.store import FeatureStore
from kbtools.vision.trained_images import training_subset
from kbtools.workspace.artifact import Artifact
from kbtools.workspace.workspace import Workspace
from vqa_models.kind import Metrics, ModelKind, Needs, RunInputs, RunRequest, TrainingJob
from vqa_models.runs.naming import find_run
from vqa_models.runs.spec import RunSpec
from vqa_models.vlm.cache import ResultCache
from vqa_models.vlm.candidates import CandidateFinder, FurtherEvidence
from vqa_models.vlm.config import VlmConfig
from vqa_models.vlm.control import shuffled
from vqa_models.vlm.fine_tuning import fine_tune
from vqa_models.vlm.labels import CachedLabeller
from vqa_models.vlm.neighbours import NeighbourVotes, TrainingQuestion, write_neighbours
from vqa_models.vlm.precision import batch_size_of
from vqa_models.vlm.predictor import VlmPredictor
from vqa_models.vlm.query import LazyPhoto, Query
from vqa_models.vlm.scorer import ScoredQuestion
from vqa_models.vlm.trained_evidence import ArticleNetEvidence, ReaderEvidence
from vqa_models.vlm.untrained import Knowledge, describe_knowledge, engine_settings, open_model
from vqa_models.vlm.variant import is_vlm
from vqa_models.vlm.verifier import Weights, fitted_images, shipped_weights, sources_name

WEIGHTS_FILE = "verifier.json"
TRAINED_INPUTS = ("articlenet", "reader")


class VlmKind(ModelKind[VlmConfig]):
    """A pretrained vision-language model, with a verifier that is fitted to a dataset.

    Its option `reader` names another trained run, whose answers are further evidence.
    """

    needs = Needs(training=True)
    options = ("reader",)
    presets = {"small": VlmConfig(), "paper": VlmConfig()}  # noqa: RUF012  # as `ModelKind` declares it

    def inputs(self, request: RunRequest[VlmConfig]) -> RunInputs:
        """Return the dataset, the knowledge, and any stored labels, ArticleNet and reader."""
        workspace = request.workspace
        config = request.config
        _check_request(request)
        dataset = self.open_dataset(request)
        dataset.train_and_held_out()  # refuses one that cannot be trained on
        if "test" in dataset.splits:  # now, and not after the training
            require_photos(dataset, workspace.cache, {example.image for example in dataset.examples("test")})
        artifacts = {"dataset": dataset.artifact}
        if reader := request.options.get("reader"):
            artifacts["reader"] = _find_reader(workspace, str(reader))
        if "kge" in request.knowledge:
            artifacts["embeddings"] = prerequisites.embeddings(workspace, request.runtime)
        artifacts |= Knowledge.in_use(workspace, request.knowledge).artifacts
        store = FeatureStore.find(workspace, dataset.name)
        if "articlenet" in request.knowledge:
            prerequisites.embeddings(workspace, request.runtime)
            store = prerequisites.features(workspace, dataset, request.runtime)
            own_subset = request.training_subset(dataset, store.artifact)
            artifacts["articlenet"] = articlenet_for(workspace, own_subset, store.artifact, request.runtime)
        if store:
            artifacts["features"] = store.artifact

        images = artifacts.get("features", dataset.artifact)
        subset = training_subset(workspace, dataset, images, config.train_fraction, request.excluded, with_skipped=True)
        digests = "".join(dataset.photo_digest(example.image) or "" for example in subset.trained_on(refit=True))
        settings = {"photos": hashlib.sha256(digests.encode()).hexdigest(), **engine_settings(request.runtime)}
        return RunInputs(artifacts, replace(subset, settings=subset.settings | settings))

    def learns_from_held_out(self, spec: RunSpec[VlmConfig]) -> bool:
        """Return whether the verifier weighs a trained model, whose skill shows truly only on held-out questions."""
        return bool(spec.config.lora_rank) or any(role in spec.inputs for role in TRAINED_INPUTS)

    def fitted_images(self, spec: RunSpec[VlmConfig]) -> frozenset[str]:
        """Return the images of the shipped weights, which training starts from."""
        return fitted_images(_knowledge(spec).sources)

    def train(self, job: TrainingJob[VlmConfig]) -> tuple[FitResult, Metrics]:
        """Train any adapter, store the training answers, and fit the verifier."""
        spec = job.spec
        config = spec.config
        dataset = Dataset(spec.inputs["dataset"])
        workspace = Workspace.of(dataset.artifact)
        ask = partial(_queries, dataset, workspace)
        metrics: Metrics = {"questions": len(job.train_examples)}
        to_fit = _with_photos(dataset, job.held_out if self.learns_from_held_out(spec) else job.train_examples)
        to_fit = to_fit[: config.verifier_questions]
        if not to_fit:
            raise BadInput(
                f"{dataset.name} has no question with a photo left to fit the verifier to. Import it with "
                f"{argument('images', 'FOLDER')}, and name no reader that was trained on its held-out images."
            )
        if config.lora_rank:
            from vqa_models.vlm.lora import AnsweredQuery, train_adapter

            examples = _with_photos(dataset, job.train_examples)
            answers = [example.raw_answers or example.answers for example in examples]
            questions = list(map(AnsweredQuery, ask(examples), answers))
            adapter = train_adapter(questions, config, job.runtime, job.out, job.work / "lora")
            metrics["lora"] = {"questions": len(examples), "loss": round(adapter.metrics["loss"], 3)}

        shipped = shipped_weights()
        queries = ask(to_fit)
        digests = {example.image: query.photo.digest for example, query in zip(to_fit, queries, strict=True)}
        _store_training_answers(job, dataset, digests)
        finder = _open_finder(spec, job.out, shipped, job.runtime, workspace.cache)
        scored = _scored_questions(finder, to_fit, queries, config)
        name = sources_name(_knowledge(spec).sources)
        further = [feature for source in finder.further_evidence for feature in source.names]
        verifier, result = fine_tune(shipped.verifiers[name], further, scored, config, job.epochs, job.work / "fit")
        replace(shipped, verifiers={name: verifier}).write(job.out / WEIGHTS_FILE)
        return result, metrics | {"verifier_questions": len(scored)}

    def load(self, run: Artifact, runtime: Runtime, graph: Artifact | None = None) -> VlmPredictor:
        """Load a run with the knowledge that it was trained with."""
        return self.open(run, runtime, cache=None)

    def open(self, run: Artifact, runtime: Runtime, cache: Path | None) -> VlmPredictor:
        """Do what `load` does, keeping the models' outputs in a folder if one is given."""
        spec = self.read_spec(run)
        weights = Weights.read(run.path / WEIGHTS_FILE)
        [verifier] = weights.verifiers.values()
        open_finder = partial(_open_finder, spec, run.path, weights, runtime, cache)
        note = f"{describe_knowledge(spec.config.base, _knowledge(spec))} Its training answers were weighed too."
        return VlmPredictor(open_finder, verifier, note, is_control=spec.config.control == "shuffled")


def _check_request(request: RunRequest[VlmConfig]) -> None:
    sources = request.knowledge
    for source, needed in (("kge", "facts"), ("articlenet", "sentences")):
        if source in sources and needed not in sources:
            both = ",".join([needed, *sources])
            raise BadInput(f"vlm uses {source} only together with {needed}. Use {argument('knowledge', both)}.")
    if request.config.control == "shuffled" and not sources:
        raise BadInput(
            f"{setting('control', 'shuffled')} scrambles the knowledge, and there is none. Add {argument('knowledge')}."
        )
    if request.config.refit:
        raise BadInput(f"vlm chooses no epoch, so there is nothing to refit. Leave out {setting('refit')}.")


def _find_reader(workspace: Workspace, name: str) -> Artifact:
    _, run = find_run(workspace, name)
    if run is None or is_vlm(run):
        raise BadInput(f"{argument('reader')} must name a trained run of another model, and {name} is not one.")
    return run


def _knowledge(spec: RunSpec[VlmConfig]) -> Knowledge:
    return Knowledge(spec.inputs.get("facts"), spec.inputs.get("sentences"))


def _with_photos(dataset: Dataset, examples: Sequence[Example]) -> list[Example]:
    """Return the answered examples whose photos can be had, in a fixed random order of images."""
    available = dataset.photos if dataset.photo_folder else set(dataset.images)
    usable = [example for example in examples if example.answers and example.image in available]
    return sorted(usable, key=lambda example: image_hash(example.image))


def _queries(dataset: Dataset, workspace: Workspace, examples: Sequence[Example]) -> list[Query]:
    photos = require_photos(dataset, workspace.cache, {example.image for example in examples})
    return [Query(LazyPhoto.of(photos[example.image]), example.question) for example in examples]


def _store_training_answers(job: TrainingJob[VlmConfig], dataset: Dataset, digests: Mapping[str, str]) -> None:
    """Store the training questions with their images' labels: the stored ones, or else those of a photo at hand.

    `digests` has the photos that the verifier is fitted to, which may have been downloaded and so be new to `dataset`.
    """
    workspace = Workspace.of(dataset.artifact)
    inputs = job.spec.inputs
    store = FeatureStore(inputs["features"]) if "features" in inputs else None
    labeller = CachedLabeller(workspace, inputs.get("facts"), job.runtime, ResultCache(workspace.cache))
    questions = []
    with progress("Labelling", len(job.train_examples), " questions") as bar:
        for example in job.train_examples:
            labels: Sequence[str] = store[example.image].names if store and example.image in store else ()
            if not labels and example.image in dataset.photos:
                labels = labeller(LazyPhoto.of(dataset.photos[example.image]))
            digest = digests.get(example.image) or dataset.photo_digest(example.image)
            questions.append(TrainingQuestion.of(example, digest, labels))
            bar.update()
    write_neighbours(job.out, questions, SentenceEncoder(job.spec.config.encoder, job.runtime))


def _open_finder(
    spec: RunSpec[VlmConfig], folder: Path, weights: Weights, runtime: Runtime, cache: Path | None
) -> CandidateFinder:
    """Load a run's models and knowledge. `folder` has its training answers and any adapter."""
    config = spec.config
    workspace = Workspace.of(spec.inputs["dataset"])
    results = ResultCache(cache) if cache else None
    knowledge = _knowledge(spec).open(workspace, runtime)
    labeller = CachedLabeller(workspace, spec.inputs.get("facts"), runtime, results)
    vectors = knowledge.vectors if knowledge and "embeddings" in spec.inputs else None
    further: list[FurtherEvidence] = [
        NeighbourVotes(folder, SentenceEncoder(config.encoder, runtime), labeller, vectors)
    ]
    if "articlenet" in spec.inputs:
        further.append(ArticleNetEvidence(spec.inputs["articlenet"], runtime))
    if "reader" in spec.inputs:
        further.append(ReaderEvidence(spec.inputs["reader"], runtime, results, labeller))
    model = open_model(config.base, runtime, cache, folder if config.lora_rank else None)
    return CandidateFinder(model, knowledge, labeller, weights, batch_size_of(runtime), further)


def _scored_questions(
    finder: CandidateFinder, examples: Sequence[Example], queries: Sequence[Query], config: VlmConfig
) -> list[ScoredQuestion]:
    """Find each training question's candidates, and score them against its answers."""
    lookups = shuffled(queries) if config.control == "shuffled" else {}
    scored = []
    with progress("Proposing answers", len(examples), " questions") as bar:
        for example, candidates in zip(examples, finder.find(queries, lookups), strict=True):
            accuracies = [stemmed_score(each.answer, example) for each in candidates.answers]
            scored.append(ScoredQuestion([each.features for each in candidates.answers], accuracies))
            bar.update()
    return scored
