"""`ask`: answer one question about one image."""

import tempfile
from pathlib import Path
from typing import NotRequired, TypedDict

from kbtools.console.messages import argument
from kbtools.errors import BadInput
from kbtools.training.runtime import Runtime
from kbtools.workspace.outputs import output_file
from kbtools.workspace.workspace import WorkspaceLike, as_workspace
from vqa_models.reply import Evidence
from vqa_models.runs.naming import find_run
from vqa_models.vlm.variant import KnowledgeChoice


class Answer(TypedDict):
    """A `RankedAnswer` as a dictionary."""

    answer: str
    label: str
    score: float


class AskResult(TypedDict):
    """A run's answers to a question, best first. `drawing` is the path of a PNG of its steps, if it has any."""

    run: str
    image: str
    question: str
    answers: list[Answer]
    evidence: Evidence
    drawing: NotRequired[str]


def ask(
    workspace: WorkspaceLike,
    image: str | Path,
    question: str,
    run: str | None = None,
    top: int = 5,
    runtime: Runtime | None = None,
    drawing: str | Path | None = None,
    replace: bool = False,
    knowledge: KnowledgeChoice = None,
) -> AskResult:
    """Answer a question about an image. This loads the run each time, so for many questions keep a `RunAnswerer`.

    Args:
        workspace: Where the run is.
        image: A photo's path, or the id of one of the run's stored images.
        question: The question's text.
        run: The run's name. By default the only trained one, or "vlm" if there is none.
        top: The most answers to return.
        runtime: The device to answer on.
        drawing: The PNG file in which a model that works in steps draws them. By default a temporary one.
        replace: Overwrite `drawing` even if `ask` did not write it.
        knowledge: For "vlm": "none", "facts", "sentences" or both. By default whichever the workspace has.

    Returns:
        The ranked `answers` and their `evidence`.
    """
    workspace = as_workspace(workspace)
    name, _ = find_run(workspace, run)
    if drawing and (Path(drawing).suffix.lower() != ".png" or Path(drawing).resolve() == Path(image).resolve()):
        raise BadInput(f"The steps cannot be drawn in {drawing}. Name a .png file other than the photo.")

    from vqa_models.answerer import RunAnswerer

    answerer = RunAnswerer.open(workspace, name, runtime, knowledge)
    reply = answerer.ask(image, question, top)
    answers = [Answer(answer=ranked.answer, label=ranked.label, score=ranked.score) for ranked in reply.answers]
    result = AskResult(run=name, image=str(image), question=question, answers=answers, evidence=reply.evidence)
    if png := answerer.draw(image, reply):
        path = Path(drawing or Path(tempfile.mkdtemp(prefix="kbtools-")) / "steps.png")
        with output_file(workspace, path, "ask", replace) as draft:
            draft.write_bytes(png)
        result["drawing"] = str(path)
    elif drawing:
        raise BadInput(f"The run {name} has no steps to draw. Leave out {argument('drawing')}, or ask an nscl run.")
    return result
