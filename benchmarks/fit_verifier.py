"""Fit the weights that ship in vqa_models/vlm, on training questions only, and report cross-validated accuracy.

Usage: fit_verifier.py WORKSPACE DUMP FVQA_FACTS [--keep-fact-scorer]

WORKSPACE holds the graph of the ConceptNet DUMP with its embeddings, Simple English Wikipedia, and three datasets with
their photos: "aokvqa", "fvqa", and "okvqa-photos", which is OK-VQA imported with --skip-missing and with the labels of
all its images. The model's outputs are cached there, and take about two CPU-hours the first time. A new fact scorer
chooses other candidates for the model to score, which --keep-fact-scorer avoids.
"""

import csv
import json
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from fit_retrieval import fit_calibration, fit_softmax, read_rows, with_fvqa_facts
from made_up_facts import CLASS_OF, made_up_facts, made_up_questions

from kbtools.datasets.dataset import Dataset, image_hash
from kbtools.datasets.example import Example
from kbtools.embeddings.sentence_encoder import SentenceEncoder
from kbtools.embeddings.text_vectors import DEFAULT_ENCODER
from kbtools.evaluation.accuracy import percentage, stemmed_score
from kbtools.retrieval.knowledge_base import KnowledgeBase
from kbtools.training.loop import Schedule, seed_torch
from kbtools.training.optim import linear_decay
from kbtools.training.runtime import Runtime
from kbtools.vision.store import FeatureStore
from kbtools.wikipedia import queries
from vqa_models.vlm import verifier
from vqa_models.vlm.cache import CachedModel, ResultCache
from vqa_models.vlm.candidates import CandidateFinder, Candidates, Labeller
from vqa_models.vlm.config import DEFAULT_MODEL
from vqa_models.vlm.fact_answers import fact_answers
from vqa_models.vlm.fine_tuning import FineTuningTask
from vqa_models.vlm.knowledge_features import source_evidence
from vqa_models.vlm.labels import CachedLabeller
from vqa_models.vlm.model_features import model_features
from vqa_models.vlm.neighbours import NeighbourVotes, TrainingQuestion, write_neighbours
from vqa_models.vlm.precision import batch_size_of
from vqa_models.vlm.query import LazyPhoto, Query
from vqa_models.vlm.scorer import ScoredQuestion, Scorer
from vqa_models.vlm.scorer_training import ScorerTask, fit_scorer, mean_and_scale, to_arrays
from vqa_models.vlm.verifier import Verifier, Weights

CREDIT = (
    "Fitted to training questions of OK-VQA (Marino et al. 2019, CC BY 4.0) and FVQA (Wang et al. 2017; triples from "
    "Chen et al. 2021), validation questions of A-OKVQA (Schwenk et al. 2022, Apache-2.0) and model-written ones, over "
    f"ConceptNet (Speer et al. 2017) and Simple English Wikipedia (both CC BY-SA 4.0), with answers by {DEFAULT_MODEL}."
)
EVIDENCE_QUESTIONS = 2500
STAND_IN_ANSWERS = 12
FOLDS = 5
EPOCHS = 40
HIDDEN = 8
PENALTY = 1e-3
# Chosen by accuracy on A-OKVQA's and OK-VQA's questions. Fitted, they would follow FVQA's, which all have a fact.
LINEAR_WEIGHTS = {"log_probability": 0.75, "evidence": 0.375}
BATCH_SIZE = 64
RUNTIME = Runtime()


@dataclass(frozen=True)
class Group:
    """Questions with their photos and knowledge. `is_memorised` says that the model was trained on them."""

    name: str
    dataset: Dataset
    examples: list[Example]
    knowledge: KnowledgeBase
    is_memorised: bool = False

    def query(self, example: Example) -> Query:
        return Query(LazyPhoto.of(self.dataset.photos[example.image]), example.question)


@dataclass(frozen=True)
class Row:
    group: Group
    example: Example
    candidates: Candidates


def train(task: ScorerTask, arrays: dict[str, np.ndarray]) -> Scorer:
    with TemporaryDirectory() as folder:
        fit_scorer(task, arrays, Schedule(EPOCHS, linear_decay(EPOCHS)), BATCH_SIZE, 0, Path(folder))
    return task.scorer


def fit_fact_scorer(groups: Sequence[Group], label: Labeller) -> Scorer:
    """Learn which fact answers a question. The vision-language model plays no part."""
    questions = []
    for group in groups:
        for example in group.examples:
            lookup = queries.Query(example.question, label(group.query(example).photo))
            if answers := fact_answers(group.knowledge.search(lookup)):
                accuracies = [stemmed_score(each.answer, example) for each in answers]
                questions.append(ScoredQuestion([each.features for each in answers], accuracies))
    seed_torch(0)
    scorer = Scorer(list(questions[0].candidates[0]), hidden=24)
    arrays = to_arrays(scorer, questions)
    scorer.mean, scorer.scale = mean_and_scale(arrays)
    return train(ScorerTask(scorer, learning_rate=0.03, penalty=5e-4), arrays)


def fit_evidence(knowledge: KnowledgeBase, dataset: Dataset) -> tuple[dict[str, dict[str, float]], set[str]]:
    """Weigh the sources' features on OK-VQA's questions that have no photo here. Also returns the images used.

    The model knows these questions by heart, so the answers to similar questions stand in for its proposals.
    """
    store = FeatureStore.open(knowledge.workspace, dataset.name)
    examples = dataset.skipped_training_examples()
    encoder = SentenceEncoder(DEFAULT_ENCODER, RUNTIME)
    with TemporaryDirectory() as folder:
        stored = [TrainingQuestion.of(example, example.image, store[example.image].names) for example in examples]
        write_neighbours(Path(folder), stored, encoder)
        neighbours = NeighbourVotes(Path(folder), encoder, lambda photo: tuple(store[photo.digest].names), None)
    rows = []
    images = set()
    # From the end, since the images that every run holds out have the lowest hashes.
    for example in sorted(examples, key=lambda example: -image_hash(example.image)):
        proposals = neighbours.propose(Query(LazyPhoto(example.image, "", bytes), example.question), STAND_IN_ANSWERS)
        accuracies = np.array([stemmed_score(answer, example) for answer, _ in proposals])
        if not accuracies.any():
            continue
        search = knowledge.search(queries.Query.about(example.question, store[example.image]))
        features = model_features(example.question, proposals)
        for kind in search.sources:
            for each, found in zip(features, source_evidence(search, kind, [a for a, _ in proposals]), strict=True):
                each |= {(f"{kind}_match", name): value for name, value in found.match.items()}
                each |= {(f"{kind}_association", name): value for name, value in found.association.items()}
        rows.append(({name: np.array([each[name] for each in features], float) for name in features[0]}, accuracies, 1))
        images.add(example.image)
        if len(rows) == EVIDENCE_QUESTIONS:
            break
    weights: dict[str, dict[str, float]] = {}
    for key, weight in fit_softmax(rows).items():
        if isinstance(key, tuple):
            weights.setdefault(key[0], {})[key[1]] = weight
    return weights, images


def find_candidates(group: Group, label: Labeller, weights: Weights) -> list[Row]:
    def without_things(photo: LazyPhoto) -> tuple[str, ...]:
        """For a quarter of the photos, leave out what the made-up facts are about, as if it were no known label."""
        is_hidden = int(images[photo.digest]) % 4 == 0
        return tuple(name for name in label(photo) if not (is_hidden and name in CLASS_OF))

    images = {photo.digest: image for image, photo in group.dataset.photos.items()}
    model = CachedModel(DEFAULT_MODEL, group.knowledge.workspace.cache, RUNTIME)
    labeller = without_things if group.name == "made-up" else label
    finder = CandidateFinder(model, group.knowledge, labeller, weights, batch_size_of(RUNTIME))
    examples = sorted(group.examples, key=lambda example: example.image)
    found = finder.find([group.query(example) for example in examples])
    return [Row(group, example, candidates) for example, candidates in zip(examples, found, strict=True)]


class MixedTask(FineTuningTask):
    """Allows for extra trust in the model only on the questions that it was trained on."""

    def logits(self, batch):
        return torch.where(batch["is_memorised"][:, None], super().logits(batch), self.scorer(batch["features"]))


def scored_question(row: Row, sources: Sequence[str]) -> ScoredQuestion:
    answers = row.candidates.answers if "facts" in sources else row.candidates.answers[: len(row.candidates.proposals)]
    accuracies = [stemmed_score(each.answer, row.example) for each in answers]
    kinds = tuple(source.removesuffix("s") for source in sources)
    evidence = [sum(logit for name, logit in each.evidence.items() if name.startswith(kinds)) for each in answers]
    features = [each.features | {"evidence": total} for each, total in zip(answers, evidence, strict=True)]
    return ScoredQuestion(features, accuracies)


def fit_one(rows: Sequence[Row], sources: Sequence[str]) -> Verifier:
    names = list(rows[0].candidates.answers[0].features)
    if "facts" not in sources:
        names = [name for name in names if "vote" not in name]
    if not sources:
        names.remove("evidence")
    seed_torch(0)
    scorer = Scorer(names, HIDDEN, gate="sure_vote") if "facts" in sources else Scorer(names, 0)
    arrays = to_arrays(scorer, [scored_question(row, sources) for row in rows])
    arrays["is_memorised"] = np.array([row.group.is_memorised for row in rows])
    scorer.mean, scorer.scale = mean_and_scale(arrays)
    scorer.linear.data = torch.tensor([LINEAR_WEIGHTS.get(name, 0.0) for name in names]) * scorer.scale
    # This one is the same for all of a question's candidates, so it changes their scores and not their order.
    scorer.linear.register_hook(lambda gradient: gradient * torch.tensor([n == "best_probability" for n in names]))
    # The hidden layer does not read the evidence, so that more of it can only raise an answer's logit.
    is_read = torch.tensor([[name != "evidence"] for name in names])
    scorer.hidden.data *= is_read
    scorer.hidden.register_hook(lambda gradient: gradient * is_read)
    return Verifier(train(MixedTask(scorer, learning_rate=0.03, penalty=PENALTY), arrays))


def fit_verifier(rows: Sequence[Row], sources: Sequence[str]) -> tuple[Verifier, dict[str, float]]:
    """Return a verifier that is calibrated on out-of-fold answers, and each group's out-of-fold accuracy."""
    rows = [row for row in rows if "facts" in sources or row.group.name != "made-up"]
    accuracies: dict[str, list[float]] = {row.group.name: [] for row in rows}
    pairs = []
    for fold in range(FOLDS):
        fitted = fit_one([row for row in rows if image_hash(row.example.image) % FOLDS != fold], sources)
        for row in rows:
            question = scored_question(row, sources)
            if image_hash(row.example.image) % FOLDS == fold and question.candidates:
                log_odds = fitted.log_odds(question.candidates)
                accuracy = question.accuracies[log_odds.argmax()]
                accuracies[row.group.name].append(accuracy)
                if not row.group.is_memorised:
                    pairs.append((log_odds.max(), accuracy))
    calibrated = replace(fit_one(rows, sources), **fit_calibration(pairs))
    return calibrated, {name: percentage(each) for name, each in accuracies.items()}


def load(workspace: str, dump: Path, fvqa_facts: Path) -> tuple[dict[str, Group], Labeller]:
    knowledge = KnowledgeBase.open(workspace)
    label = CachedLabeller(knowledge.workspace, knowledge.graph, RUNTIME, ResultCache(knowledge.workspace.cache))
    with TemporaryDirectory() as folder:
        table = Path(folder, "facts.csv")
        with table.open("w", encoding="utf-8", newline="") as file:
            facts = [(row["start"], row["relation"], row["end"]) for row in read_rows(fvqa_facts)]
            csv.writer(file).writerows([("start", "relation", "end"), *facts, *made_up_facts()])
        merged = with_fvqa_facts(knowledge, dump, table, {})
    fvqa, aokvqa, okvqa = (Dataset.open(workspace, name) for name in ("fvqa", "aokvqa", "okvqa-photos"))
    labels = {each.image: label(LazyPhoto.of(fvqa.photos[each.image])) for each in fvqa.examples("train")}
    groups = [
        Group("FVQA", fvqa, fvqa.examples("train"), merged),
        Group("made-up", fvqa, list(made_up_questions(labels)), merged),
        Group("OK-VQA", okvqa, okvqa.examples("train"), knowledge, is_memorised=True),
        Group("A-OKVQA", aokvqa, aokvqa.examples("test"), knowledge),
    ]
    test_images = {example.image for dataset in (fvqa, okvqa) for example in dataset.examples("test")}
    assert not any(example.image in test_images for group in groups for example in group.examples)
    return {group.name: group for group in groups}, label


def write(weights: Weights, rows: Sequence[Row], evidence_images: set[str]) -> None:
    """Fit the verifiers, and save them with the rest of the weights and the images of all."""
    verifiers = {}
    held_out = {}
    for sources in ((), ("facts",), ("sentences",), ("facts", "sentences")):
        name = verifier.sources_name(sources)
        verifiers[name], held_out[name] = fit_verifier(rows, sources)
        print(name, held_out[name], flush=True)
    replace(weights, verifiers=verifiers).write(verifier.WEIGHTS_FILE, credit=CREDIT, cross_validated=held_out)
    images = {
        "model alone": sorted({each for row in rows for each in row.group.dataset.image_identities(row.example.image)}),
        "with knowledge": sorted(f"coco:{image}" for image in evidence_images),
    }
    verifier.IMAGES_FILE.write_text(f"{json.dumps(images)}\n", encoding="utf-8")


def main(workspace: str, dump: Path, fvqa_facts: Path) -> None:
    groups, label = load(workspace, dump, fvqa_facts)
    if "--keep-fact-scorer" in sys.argv:
        fact_scorer = verifier.shipped_weights().facts
    else:
        fact_scorer = fit_fact_scorer([groups[name] for name in ("FVQA", "made-up", "OK-VQA")], label)
    evidence, evidence_images = fit_evidence(groups["OK-VQA"].knowledge, groups["OK-VQA"].dataset)
    weights = Weights(fact_scorer, evidence, {})
    write(
        weights, [row for group in groups.values() for row in find_candidates(group, label, weights)], evidence_images
    )


if __name__ == "__main__":
    main(sys.argv[1], *map(Path, sys.argv[2:4]))
