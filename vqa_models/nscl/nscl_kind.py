"""The life of an NS-CL run: its inputs, its training, and its answers."""

from dataclasses import asdict, replace
from pathlib import Path

from kbtools.console.messages import argument, setting
from kbtools.console.progress import log
from kbtools.datasets.clevr import PROGRAMS_FILE
from kbtools.datasets.dataset import Dataset
from kbtools.datasets.subset import TrainingSubset
from kbtools.errors import BadInput
from kbtools.training.loop import FitResult
from kbtools.training.runtime import Runtime
from kbtools.workspace import kinds
from kbtools.workspace.artifact import Artifact, Recipe
from kbtools.workspace.workspace import Workspace
from vqa_models.kind import Metrics, ModelKind, Needs, RunInputs, RunRequest, TrainingJob
from vqa_models.nscl.config import PRESETS, NsclConfig
from vqa_models.nscl.detector import train_detector
from vqa_models.nscl.pictures import store_pictures
from vqa_models.nscl.predictor import NsclPredictor
from vqa_models.nscl.questions import is_parsable
from vqa_models.nscl.training import answer_id, train
from vqa_models.nscl.vocabulary import CLEVR, ConceptVocabulary

MIN_USABLE_FRACTION = 0.8
SAMPLE_SIZE = 2000


class NsclKind(ModelKind[NsclConfig]):
    """The Neuro-Symbolic Concept Learner, which parses a question into a program and runs it on a photo's objects.

    Options:
        boxes: A detections file with each photo's objects. By default the boxes come from the dataset's scenes.
        concepts: A TOML file with the domain's vocabulary. By default CLEVR's.
    """

    needs = Needs(answer_list=True, photos=True, training=True)
    options = ("boxes", "concepts")
    presets = PRESETS

    def inputs(self, request: RunRequest[NsclConfig]) -> RunInputs:
        """Return the dataset, the concept vocabulary, the resized photos with their boxes, and a trained detector."""
        workspace = request.workspace
        vocabulary = ConceptVocabulary.read(Path(request.options.get("concepts", CLEVR)))
        dataset = Dataset.open(workspace, request.dataset)
        _check_questions(dataset, vocabulary)  # before the photos, since adding them would not mend this
        has_programs = dataset.artifact.manifest["files"].get(PROGRAMS_FILE, 0) > len("{}")
        if request.config.supervision == "programs" and not has_programs:
            raise BadInput(
                f"{dataset.name} has no programs to learn from. Leave out {setting('supervision', 'programs')}."
            )
        pictures = store_pictures(workspace, dataset, request.options.get("boxes"))
        subset = _training_subset(request, dataset, pictures)
        artifacts = {
            "dataset": dataset.artifact,
            "concepts": _store_vocabulary(workspace, vocabulary),
            "pictures": pictures,
            "detector": train_detector(workspace, pictures, subset, request.config, request.runtime),
        }
        return RunInputs(artifacts, subset)

    def train(self, job: TrainingJob[NsclConfig]) -> tuple[FitResult, Metrics]:
        """Train the perception, the concepts and the parser together."""
        return train(job)

    def load(self, run: Artifact, runtime: Runtime, graph: Artifact | None = None) -> NsclPredictor:
        """Build the run's network, and load its weights."""
        return NsclPredictor(run, self.read_spec(run), runtime)


def _training_subset(request: RunRequest[NsclConfig], dataset: Dataset, pictures: Artifact) -> TrainingSubset:
    """Choose the training pictures. The small model needs a few hundred, and all of CLEVR would take it days."""
    config = request.config
    subset = request.training_subset(dataset, pictures)
    count = len({example.image for example in subset.train_examples})
    if config.train_fraction < 1 or config.max_pictures is None or count <= config.max_pictures:
        return subset
    log.info(
        "Training on %d of %d pictures. For all, add %s", config.max_pictures, count, setting("max_pictures", "none")
    )
    smaller = replace(config, train_fraction=config.max_pictures / count)
    return replace(request, config=smaller).training_subset(dataset, pictures)


def _store_vocabulary(workspace: Workspace, vocabulary: ConceptVocabulary) -> Artifact:
    """Publish an artifact that has no files, and holds the vocabulary in its settings."""
    # A recipe's digest ignores the order of a table's keys, so the order is a setting of its own.
    settings = {"vocabulary": asdict(vocabulary), "order": list(vocabulary.ids)}
    return workspace.publish(Recipe(kinds.CONCEPTS, settings), lambda stage: {})


def _check_questions(dataset: Dataset, vocabulary: ConceptVocabulary) -> None:
    """Refuse a dataset if the vocabulary cannot express too many answers or questions in a sample of it."""
    examples, _ = dataset.train_and_held_out()
    sample = examples[:: max(1, len(examples) // SAMPLE_SIZE)]
    bad_answers = [", ".join(example.answers[:1]) for example in sample if answer_id(example, vocabulary) < 0]
    bad_questions = [example.question for example in sample if not is_parsable(vocabulary.template(example.question))]
    for texts, fault in (
        (bad_answers, "answers are not yes, no, a count or a concept of the vocabulary"),
        (bad_questions, "questions cannot be written as a program over the vocabulary's words"),
    ):
        if len(texts) > (1 - MIN_USABLE_FRACTION) * len(sample):
            raise BadInput(
                f"NS-CL cannot use {dataset.name}: {len(texts) / len(sample):.0%} of its {fault}, such as "
                f"{texts[0]!r}. Give the domain's vocabulary with {argument('concepts', 'FILE')}, "
                f"or choose another {argument('model')}."
            )
