"""Describe a workspace's runs for the page, and pair each with the run that shows it without knowledge."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from kbtools.console.messages import command
from kbtools.errors import KbtoolsError
from kbtools.workspace.artifact import Artifact
from kbtools.workspace.workspace import Workspace
from vqa_models.catalog import default_knowledge
from vqa_models.runs.naming import VLM_RUN
from vqa_models.runs.spec import BEFORE_REFIT
from vqa_models.vlm.variant import is_vlm

KNOWLEDGE_ROLES = ("embeddings", "articlenet", "pretraining")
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
        baseline: A run of the same model and data without knowledge, if there is one.
        baseline_differs: The names of the settings in which that run differs too.
        train_baseline: The command that trains such a run, if one is needed and missing.
    """

    description: str
    model: str = ""
    knowledge: Sequence[str] = ()
    baseline: str | None = None
    baseline_differs: Sequence[str] = ()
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
        baselines = {name: _differences(run, other) for name, other in runs.items() if _is_baseline(other, run)}
        if baselines:
            details.baseline = min(baselines, key=lambda name: len(baselines[name]))
            details.baseline_differs = baselines[details.baseline]
        else:
            details.train_baseline = command("vqa_train", model=model, knowledge="none")
    return details


def _is_baseline(other: Artifact, run: Artifact) -> bool:
    """Tell whether `other` has no knowledge, and has the model and the data of `run`."""
    shares_inputs = other.manifest["inputs"].items() <= run.manifest["inputs"].items()
    return shares_inputs and other.settings["model"] == run.settings["model"] and not other.settings["knowledge"]


def _differences(run: Artifact, other: Artifact) -> list[str]:
    """Name the settings in which two runs differ, and any input of `run` alone that is not knowledge."""
    config = run.settings["config"]
    names = [name for name in config if name != "control" and config[name] != other.settings["config"].get(name)]
    own_roles = run.manifest["inputs"].keys() - other.manifest["inputs"].keys()
    return names + sorted(role for role in own_roles if role.removeprefix(BEFORE_REFIT) not in KNOWLEDGE_ROLES)


def _in_words(knowledge: Sequence[str]) -> str:
    return " and ".join(KNOWLEDGE_NAMES.get(source, source) for source in knowledge) or "no knowledge"
