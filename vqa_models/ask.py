"""`ask`."""

from dataclasses import asdict
from typing import Any

from kbtools.errors import BadInput
from kbtools.records import Example
from kbtools.text import words
from kbtools.training.runtime import Runtime
from kbtools.workspace.workspace import Workspace


def ask(
    workspace: Workspace,
    image: str,
    question: str,
    run: str | None = None,
    top: int = 5,
    runtime: Runtime | None = None,
) -> dict[str, Any]:
    """Ranked answers with their evidence, for an image id in the run's feature store."""
    if not words(question):
        raise BadInput('The question has no words. Write it in quotes, such as "What does this animal eat?"')
    name = workspace.pick("run", run)

    from vqa_models.answerer import RunAnswerer

    answerer = RunAnswerer(workspace.require("run", name), runtime)
    [reply] = answerer.answer([Example(0, image, question)], top, explain=True)
    return {"run": name, "image": image, "question": question, **asdict(reply)}
