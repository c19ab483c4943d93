"""Fit the weights that ship in kbtools/retrieval, on training questions only, and report held-out recall.

Usage: fit_retrieval.py WORKSPACE DUMP FVQA_FOLDER PHOTO_FOLDER [--test]

WORKSPACE holds the graph of the ConceptNet DUMP with its embeddings, Simple English Wikipedia, and OK-VQA as the
dataset "okvqa" with imported labels. FVQA_FOLDER holds questions.csv and facts.csv. Photos are named by COCO id.
With --test nothing is fitted: the shipped weights are scored on the test questions that have photos.
"""

import csv
import json
import sys
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from scipy.optimize import minimize

from kbtools.conceptnet.config import GraphConfig
from kbtools.conceptnet.pipeline import build_graph
from kbtools.conceptnet.terms import to_term
from kbtools.datasets.dataset import Dataset, image_hash
from kbtools.datasets.example import Example
from kbtools.datasets.image_keys import image_key
from kbtools.evaluation.accuracy import percentage
from kbtools.retrieval.answers import AnswerMatcher
from kbtools.retrieval.candidates import Candidates, Features
from kbtools.retrieval.knowledge_base import KnowledgeBase
from kbtools.retrieval.ranking import IMAGES_FILE, WEIGHTS_FILE
from kbtools.retrieval.search import Search
from kbtools.retrieval.word_index import word_ids
from kbtools.vision.store import FeatureStore
from kbtools.wikipedia.queries import Query

CREDIT = (
    "Fitted to training questions of OK-VQA (Marino et al. 2019, CC BY 4.0) and FVQA (Wang et al. 2017; triples from "
    "Chen et al. 2021), over ConceptNet (Speer et al. 2017) and Simple English Wikipedia (both CC BY-SA 4.0)."
)
OKVQA_QUESTIONS = 2000
CALIBRATION_QUESTIONS = 400
FVQA_HELD_OUT_PERCENT = 40
SUPPORTING_FACT_IMPORTANCE = 5  # such a fact is known to be relevant, where others only hold the answer
COUNTS = {"fact": 10, "sentence": 5}
ANSWER_WEIGHT = {"fact": 1.5, "sentence": 1.0, "visible": 0.25}
# Long passages full of names hold more answers by chance, and help nobody. These features are fitted, so that
# no other takes their credit, and their weights are then overruled.
FIXED_WEIGHTS = {"length": 0.0, "names_and_numbers": 0.0, "clutter": -1.0, "wording": 0.001}
# Only FVQA uses these relations, so the weights must not learn to spot its facts by them.
PLAIN_RELATIONS = {"HasCategory": "IsA", "ComparesTo": "RelatedTo"}


@dataclass(frozen=True)
class Question:
    example: Example
    query: Query
    knowledge: KnowledgeBase
    fact: tuple[str, str, str] | None = None  # the supporting one, in FVQA

    def search(self, weights: dict) -> Search:
        return Search(self.query, self.knowledge.sources, self.knowledge.vectors, weights)


def fit_softmax(rows: Iterable[tuple[Features, np.ndarray, float]], l2: float = 1e-3) -> dict[str, float]:
    """Fit a linear softmax over each question's candidates to their targets, by weighted cross-entropy."""
    inputs, targets = [], []
    for features, target, weight in rows:
        if target.any():
            names = list(features)
            inputs.append(np.stack(list(features.values()), axis=1, dtype=np.float32))
            targets.append(weight * target / target.sum())
    sizes = np.array([len(each) for each in targets])
    starts = np.cumsum(sizes) - sizes
    x = np.concatenate(inputs)
    x -= x.mean(0)
    y = np.concatenate(targets, dtype=np.float32)
    y /= y.sum()
    shares = np.add.reduceat(y, starts)
    # L-BFGS needs far fewer steps on whitened features.
    variances, axes = np.linalg.eigh(x.T @ x / len(x) + 1e-3 * np.eye(len(names)))
    whiten = axes / np.sqrt(variances)

    def loss(whitened: np.ndarray) -> tuple[float, np.ndarray]:
        weights = whiten @ whitened
        logits = x @ weights.astype(np.float32)
        exponentials = np.exp(logits)
        totals = np.add.reduceat(exponentials, starts)
        errors = exponentials * np.repeat(shares / totals, sizes) - y
        value = shares @ np.log(totals) - y @ logits + l2 * weights @ weights
        return value, whiten.T @ (errors @ x + 2 * l2 * weights)

    fitted = whiten @ minimize(loss, np.zeros(len(names)), jac=True, method="L-BFGS-B", tol=1e-6).x
    return {
        name: FIXED_WEIGHTS.get(name, round(weight, 3)) for name, weight in zip(names, fitted.tolist(), strict=True)
    }


def fit_calibration(pairs: Sequence[tuple[float, float]]) -> dict[str, float]:
    """Fit the sigmoid from logits to outcomes between 0 and 1 (Platt scaling)."""
    logits, hits = np.array(pairs).T

    def loss(weights: np.ndarray) -> float:
        scaled = weights[0] * logits + weights[1]
        return np.mean(np.logaddexp(0, scaled) - hits * scaled)

    scale, bias = minimize(loss, [0.0, 0.0]).x
    return {"scale": round(scale, 3), "bias": round(bias, 3)}


def passage_targets(question: Question, candidates: Candidates) -> np.ndarray:
    """Mark FVQA's supporting fact, or else the passages that have all the words of an answer."""
    if question.fact:
        start, _, end = question.fact
        wanted = {*word_ids(start), *word_ids(end)}
        shared = candidates.words.field_sums(np.isin(candidates.words.words, list(wanted))).sum(1)
        rows = np.flatnonzero(shared == candidates.words.lengths.sum(1))
        passages = question.knowledge.sources["fact"].passages(candidates.ids[rows].tolist()).values()
        ids = [each.id for each in passages if (each.start, each.relation, each.end) == question.fact]
        return np.isin(candidates.ids, ids).astype(float)
    targets = np.zeros(len(candidates.ids))
    answers = question.example.answers
    for answer in set(answers):
        if ids := word_ids(answer):
            holds = (candidates.words.field_sums(np.isin(candidates.words.words, ids)) >= len(ids)).any(1)
            targets = np.maximum(targets, holds * (1 + answers.count(answer) / len(answers)))
    return targets


def word_targets(question: Question, words: np.ndarray) -> np.ndarray:
    votes = np.zeros(len(words))
    for ids in filter(None, map(word_ids, question.example.answers)):
        votes[np.isin(words, ids)] += 1 / len(ids) ** 2
    return np.sqrt(votes)


def fit(okvqa: list[Question], fvqa: list[Question]) -> dict:
    weights: dict = {"answer_weight": ANSWER_WEIGHT}
    rows = defaultdict(list)
    for question in okvqa + fvqa:
        search = question.search(weights)
        importance = SUPPORTING_FACT_IMPORTANCE if question.fact else 1
        for kind in ["fact"] if question.fact else COUNTS:
            candidates = search.candidates(kind)
            rows[kind].append((candidates.features, passage_targets(question, candidates), importance))
    weights |= {kind: fit_softmax(rows.pop(kind)) for kind in COUNTS}

    described = ((question, *question.search(weights).answer_features()) for question in okvqa + fvqa)
    weights["answer"] = fit_softmax(
        ((f, word_targets(question, words), 1) for question, words, f in described), l2=1e-4
    )

    pairs = defaultdict(list)
    for question in okvqa[:CALIBRATION_QUESTIONS]:
        search = question.search(weights)
        for kind, count in COUNTS.items():
            shortlist, logits = search.shortlists[kind]
            hits = passage_targets(question, shortlist) > 0
            pairs[f"{kind}_evidence_score"] += zip(logits, hits, strict=True)
            pairs[f"{kind}_score"] += [(logit, each in shortlist.ids[hits]) for each, logit in search.rank(kind, count)]
    return weights | {name: fit_calibration(each) for name, each in pairs.items()}


def recall(questions: Sequence[Question], weights: dict) -> dict[str, float]:
    hits = defaultdict(list)
    for question in questions:
        search = question.search(weights)
        if question.fact:
            triples = [(each.start, each.relation, each.end) for each in search.passages("fact", 20)]
            for depth in (1, 5, 20):
                hits[f"supporting fact in top {depth}"].append(question.fact in triples[:depth])
        else:
            matcher = AnswerMatcher.for_example(question.example)
            for kind in question.knowledge.sources:
                passages = search.passages(kind, COUNTS[kind])
                hits[f"answer in top {COUNTS[kind]} {kind}s"].append(any(map(matcher.in_passage, passages)))
    return {"questions": len(questions)} | {name: percentage(each) for name, each in hits.items()}


def read_rows(path: Path) -> list[dict[str, str]]:
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def triple(row: dict[str, str], renamed: dict[str, str], prefix: str = "") -> tuple[str, str, str]:
    start, relation, end = (row[prefix + column] for column in ("start", "relation", "end"))
    return to_term(start, "en"), renamed.get(relation, relation), to_term(end, "en")


def with_fvqa_facts(knowledge: KnowledgeBase, dump: Path, facts: Path, renamed: dict[str, str]) -> KnowledgeBase:
    """Merge FVQA's bare triples into the graph. Words keep their vectors, which never saw those facts."""
    with TemporaryDirectory() as folder:
        table = Path(folder, "facts.csv")
        with table.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows(
                [("start", "relation", "end"), *(triple(row, renamed) for row in read_rows(facts))]
            )
        graph = build_graph(knowledge.workspace, GraphConfig(), dump, [table])
    merged = KnowledgeBase(knowledge.workspace, graph, knowledge.corpus)
    merged.vectors = knowledge.vectors
    return merged


def load(knowledge: KnowledgeBase, dump: Path, fvqa_folder: Path, photo_folder: Path) -> dict[str, list[Question]]:
    """Split the training questions by image. None is on an image of either dataset's test split."""
    dataset = Dataset.open(knowledge.workspace, "okvqa")
    store = FeatureStore.open(knowledge.workspace, dataset.name)
    fvqa_rows = read_rows(fvqa_folder / "questions.csv")
    test_images = {example.image for example in dataset.examples("test")}
    test_images |= {image_key(row["image"]) for row in fvqa_rows if row["split"] == "test"}
    photos = {image_key(path.name): path for path in photo_folder.glob("*.jpg")}
    merged = with_fvqa_facts(knowledge, dump, fvqa_folder / "facts.csv", {})
    plain = with_fvqa_facts(knowledge, dump, fvqa_folder / "facts.csv", PLAIN_RELATIONS)

    groups = defaultdict(list)
    fvqa_images = set()
    for row in fvqa_rows:
        example = Example(row["id"], image_key(row["image"]), row["question"], (row["answers"],))
        if row["split"] == "train" and example.image not in test_images:
            query = Query(example.question, knowledge.label(photos[example.image]))
            question = Question(example, query, plain, triple(row, PLAIN_RELATIONS, "fact_"))
            if image_hash(example.image) % 100 < FVQA_HELD_OUT_PERCENT:
                groups["FVQA"].append(Question(example, query, merged, triple(row, {}, "fact_")))
                groups["FVQA, its own relations renamed"].append(question)
            else:
                groups["fit FVQA"].append(question)
            fvqa_images.add(example.image)
    held_out = {example.image for example in dataset.examples("held-out")}
    for example in sorted(dataset.examples("train"), key=lambda example: image_hash(example.image)):
        if example.image in test_images or example.image in fvqa_images:
            continue
        question = Question(example, Query.about(example.question, store[example.image]), knowledge)
        if example.image in photos:
            own_labels = Query(example.question, knowledge.label(photos[example.image]))
            groups["OK-VQA with photos, imported labels"].append(question)
            groups["OK-VQA with photos, own labels"].append(Question(example, own_labels, knowledge))
        if example.image in held_out:
            groups["OK-VQA"].append(question)
        elif example.image not in photos:
            groups["fit OK-VQA"].append(question)
    return groups


def report_test(workspace: str, dump: Path, fvqa_folder: Path, photo_folder: Path) -> None:
    knowledge = KnowledgeBase.open(workspace)
    merged = with_fvqa_facts(knowledge, dump, fvqa_folder / "facts.csv", {})
    store = FeatureStore.open(knowledge.workspace, "okvqa")
    photos = {image_key(path.name): path for path in photo_folder.glob("*.jpg")}
    groups = defaultdict(list)
    for row in read_rows(fvqa_folder / "questions.csv"):
        if row["split"] == "test":
            example = Example(row["id"], image_key(row["image"]), row["question"])
            query = Query(example.question, knowledge.label(photos[example.image]))
            groups["FVQA"].append(Question(example, query, merged, triple(row, {}, "fact_")))
    for example in Dataset.open(knowledge.workspace, "okvqa").examples("test"):
        if example.image in photos:
            for name, labels in (
                ("imported", store[example.image].names),
                ("own", knowledge.label(photos[example.image])),
            ):
                query = Query(example.question, tuple(labels))
                groups[f"OK-VQA with photos, {name} labels"].append(Question(example, query, knowledge))
    print(
        json.dumps({name: recall(questions, dict(knowledge.weights)) for name, questions in groups.items()}, indent=1)
    )


def main(workspace: str, *paths: Path) -> None:
    groups = load(KnowledgeBase.open(workspace), *paths)
    okvqa = groups.pop("fit OK-VQA")[:OKVQA_QUESTIONS]
    fvqa = groups.pop("fit FVQA")
    weights = fit(okvqa, fvqa)
    held_out = {name: recall(questions, weights) for name, questions in groups.items()}
    print(json.dumps(held_out, indent=1))
    record = {"credit": CREDIT, "held_out": held_out, "weights": weights}
    WEIGHTS_FILE.write_text(f"{json.dumps(record, indent=1)}\n", encoding="utf-8")
    images = sorted({int(question.example.image) for question in okvqa + fvqa})
    IMAGES_FILE.write_text(f"{json.dumps({'coco_ids': images})}\n", encoding="utf-8")


if __name__ == "__main__":
    run = report_test if "--test" in sys.argv else main
    run(sys.argv[1], *map(Path, sys.argv[2:5]))
