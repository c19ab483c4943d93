"""`rerank`: verify the candidate answers of any other model against the workspace's knowledge."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import NotRequired, TypedDict

from kbtools.console.messages import argument, command
from kbtools.console.progress import progress
from kbtools.datasets.dataset import Dataset
from kbtools.errors import BadInput, MissingArtifact
from kbtools.evaluation.accuracy import stem_answer
from kbtools.evaluation.metrics import metric_of
from kbtools.retrieval.dataset_passages import ImageLabels
from kbtools.training.runtime import Runtime
from kbtools.wikipedia.queries import Query
from kbtools.workspace.outputs import output_file
from kbtools.workspace.workspace import WorkspaceLike, as_workspace
from vqa_models.runs.leaks import scorable_examples
from vqa_models.runs.naming import VLM_RUN
from vqa_models.runs.photo_split import training_forms
from vqa_models.vlm.candidate_files import read_candidates
from vqa_models.vlm.variant import choose_variant


class RerankResult(TypedDict):
    """What `rerank` did. Accuracies are in percent, over the file's questions, if the split has answers.

    Attributes:
        changed: How many questions have another best answer than before.
        accuracy_before: Of the file's own best answers, mapped to the dataset's forms as the new ones are.
        skipped_as_seen: How many questions the accuracies leave out because the verifier was fitted to their images.
    """

    output: str
    questions: int
    changed: int
    accuracy_before: NotRequired[float]
    accuracy: NotRequired[float]
    skipped_as_seen: NotRequired[int]


def rerank(
    workspace: WorkspaceLike,
    candidates: str | Path,
    output: str | Path,
    dataset: str | None = None,
    split: str = "test",
    knowledge: str | Sequence[str] | None = None,
    labels_from: str = "auto",
    skip_seen: bool = False,
    replace: bool = False,
    runtime: Runtime | None = None,
) -> RerankResult:
    """Weigh another model's candidate answers against the facts and sentences for each, and write them in a new order.

    Args:
        workspace: Where the dataset and the knowledge are.
        candidates: JSON lines, each with a `question_id` and its `candidates`: `answer`, and `score`, a probability.
        output: The JSON lines file to write. A line has the best `answer`, the `candidates` and the evidence.
        dataset, split: The questions. The dataset need not be named if the workspace has only one.
        knowledge: "facts", "sentences" or both. By default whichever the workspace has.
        labels_from: Where the images' labels come from: "features", "photos", "none", or "auto" for the first of these.
        skip_seen: Leave out of the accuracy the images that the verifier was fitted to, instead of refusing.
        replace: Overwrite `output` even if this command did not write it.
        runtime: Where the photo labeller runs.

    Returns:
        The numbers of `questions` and of `changed` answers and, if there are answers, `accuracy_before` and `accuracy`.
    """
    workspace = as_workspace(workspace)
    opened = Dataset.open(workspace, dataset)
    split = opened.split_name(split)
    sources = choose_variant(VLM_RUN, None, knowledge).sources
    if sources == ():
        raise BadInput(f"With {argument('knowledge', 'none')} there is nothing to check against. Leave it out.")
    proposals = read_candidates(Path(candidates), opened, split)
    if Path(output).resolve() == Path(candidates).resolve():
        raise BadInput(f"{output} is the file of candidates. Name another {argument('output')}.")

    from vqa_models.vlm.evidence import add_evidence, describe
    from vqa_models.vlm.explanation import supporting_evidence
    from vqa_models.vlm.fact_votes import vote
    from vqa_models.vlm.untrained import Knowledge
    from vqa_models.vlm.verifier import fitted_images, shipped_weights, sources_name

    in_use = Knowledge.in_use(workspace, sources)
    examples = list(proposals)
    answered = [example for example in examples if example.answers]
    fitted = fitted_images(in_use.sources)
    scorable = answered and scorable_examples(answered, opened.image_identities, fitted, split, skip_seen)
    knowledge_base = in_use.open(workspace, runtime or Runtime())
    if knowledge_base is None:
        raise MissingArtifact(
            f"The workspace {workspace.root} has nothing to check against. "
            f"For facts, run {command('build_conceptnet')}. For sentences, run {command('build_wikipedia')}."
        )
    weights = shipped_weights()
    verifier = weights.verifiers[sources_name(in_use.sources)]
    labels = ImageLabels(knowledge_base, opened, examples, labels_from)
    to_dataset_form = training_forms(opened, split)

    best_answers = {}
    with (
        output_file(workspace, output, "rerank", replace) as draft,
        draft.open("w", encoding="utf-8", newline="\n") as file,
        progress("Verifying", len(examples), " questions") as bar,
    ):
        for example in examples:
            lookup = Query(example.question, tuple(labels[example.image]))
            search = knowledge_base.search(lookup)
            described = describe(example.question, proposals[example])
            add_evidence(described, search, vote(search, weights.facts), weights.evidence)
            ranked = verifier.rank(described)
            best, _ = ranked[0]
            best_answers[example] = best.answer
            line = {
                "question_id": example.id,
                "answer": to_dataset_form(best.answer),
                "candidates": [{"answer": candidate.answer, "score": round(score, 4)} for candidate, score in ranked],
                **supporting_evidence(verifier, best, lookup),
            }
            file.write(f"{json.dumps(line)}\n")
            bar.update()

    first_answers = {example: proposals[example][0].answer for example in examples}
    changed = sum(stem_answer(best_answers[example]) != stem_answer(first_answers[example]) for example in examples)
    result = RerankResult(output=str(output), questions=len(examples), changed=changed)
    before, after = (
        metric_of(opened).accuracy([to_dataset_form(answers[example]) for example in scorable], scorable)
        for answers in (first_answers, best_answers)
    )
    if before is not None and after is not None:
        result.update({"accuracy_before": before, "accuracy": after})
    if skipped := len(answered) - len(scorable):
        result["skipped_as_seen"] = skipped
    return result
