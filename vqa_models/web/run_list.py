"""Describe a workspace's runs for the page, and pair each with the run that shows it without knowledge."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from kbtools.console.messages import command
from kbtools.errors import KbtoolsError
from kbtools.workspace.artifact import Artifact
from kbtools.workspace.workspace import Workspace
from vqa_models.catalog import default_knowledge
from vqa_models.runs.naming import VLM_RUN
from vqa_models.vlm.variant import is_vlm

KNOWLEDGE_NAMES = {
    "facts": "the graph's facts",
    "sentences": "Wikipedia's sentences",
    "kge": "the graph's embeddings",
    "articlenet": "Wikipedia's sentences, ranked by ArticleNet",
}


@dataclass
class RunDetails:
    """What the page says about a run.

    Attributes:
        description: Its model and knowledge in a sentence, or why it cannot be opened.
        model: Its model's name in the catalog.
        knowledge: Its knowledge sources.
        baseline: A run that was trained in the same way but without knowledge, if there is one.
        train_baseline: The command that trains such a run, if one is needed and missing.
    """

    description: str
    model: str = ""
    knowledge: Sequence[str] = ()
    baseline: str | None = None
    train_baseline: str | None = None


def describe_runs(workspace: Workspace) -> dict[str, RunDetails]:
    """Describe each trained run, and then `vlm`."""
    workspace = Workspace(workspace.root)  # a lease of its own, so that `prune` can still free a listed run
    runs = {}
    damaged = {}
    for name in workspace.names("run"):
        try:
            runs[name] = workspace.require("run", name)
        except KbtoolsError as error:
            damaged[name] = RunDetails(str(error))
    details = {name: _describe_trained(run, runs) for name, run in runs.items()} | damaged
    knowledge = default_knowledge(workspace, VLM_RUN)
    description = f"A pretrained vision-language model, with {_in_words(knowledge)}."
    details.setdefault(VLM_RUN, RunDetails(description, VLM_RUN, knowledge))
    return details


def _describe_trained(run: Artifact, runs: Mapping[str, Artifact]) -> RunDetails:
    model, knowledge = run.settings["model"], run.settings["knowledge"]
    details = RunDetails(f"The model {model}, trained here with {_in_words(knowledge)}.", model, knowledge)
    if run.settings["config"].get("control") == "shuffled":
        details.description += " It is a control: that knowledge was shuffled."
    if knowledge and not is_vlm(run):  # vlm's reply already holds the answer without knowledge
        baselines = [name for name, other in runs.items() if _is_baseline(other, run)]
        seed = run.settings["config"]["seed"]
        details.baseline = min(baselines, key=lambda name: runs[name].settings["config"]["seed"] != seed, default=None)
        if not details.baseline:
            details.train_baseline = command("vqa_train", model=model, knowledge="none")
    return details


def _is_baseline(other: Artifact, run: Artifact) -> bool:
    """Tell whether `other` has no knowledge, and otherwise has the model, data and settings of `run`."""
    shared_inputs = other.manifest["inputs"].items() <= run.manifest["inputs"].items()
    return not other.settings["knowledge"] and shared_inputs and _compared_settings(other) == _compared_settings(run)


def _compared_settings(run: Artifact) -> dict[str, object]:
    config = run.settings["config"] | {"seed": None, "control": None}
    return run.settings | {"config": config, "knowledge": None, "bf16": None}


def _in_words(knowledge: Sequence[str]) -> str:
    return " and ".join(KNOWLEDGE_NAMES.get(source, source) for source in knowledge) or "no knowledge"
