"""`ask`."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from kbtools.training.runtime import Runtime
from kbtools.workspace.workspace import Workspace


def ask(
    workspace: Workspace,
    image: str | Path,
    question: str,
    run: str | None = None,
    top: int = 5,
    runtime: Runtime | None = None,
) -> dict[str, Any]:
    """Ranked answers with their evidence, for a photo or the id of a stored image.

    This loads the run each time. For many questions, keep a `RunAnswerer`.
    """
    name = workspace.pick("run", run)

    from vqa_models.answerer import RunAnswerer

    reply = RunAnswerer.open(workspace, name, runtime).ask(image, question, top)
    return {"run": name, "image": str(image), "question": question, **asdict(reply)}
