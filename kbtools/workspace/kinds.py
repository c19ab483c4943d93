"""Every kind of artifact, declared once. To add a kind, declare it here and build it with `Recipe(KIND, ...)`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from kbtools.console.messages import argument, command

Settings = Mapping[str, Any]
Spell = Callable[..., str]  # like `messages.command`, which must be called only when a message is made


@dataclass(frozen=True)
class Fix:
    """A change to a stage that alters the output of only some recipes. The others keep their finished artifacts.

    Attributes:
        version: The version of the recipes that it affects.
        affects: Whether it affects a recipe, given the recipe's settings and its number of source files.
        advice: What was wrong before, and how to rebuild. With it, `status` lists older artifacts as outdated.
    """

    version: int
    affects: Callable[[Settings, int], bool]
    advice: Callable[[], str] | None = None


@dataclass(frozen=True, eq=False)
class Kind:
    """What the workspace knows about one kind of artifact.

    Attributes:
        name: Its folder under `artifacts/`, and the first part of its ids.
        version: Raise it when a change alters the stage's output, so that older artifacts are not reused.
        fixes: Later versions, for only some recipes.
        role: The folder under `refs/` whose refs put it in use. None if it is only reached through other artifacts.
        noun: What messages call it, if not by its name.
        commands: The commands that make it, for the message that says it is missing.
        headline_metrics: The metrics by which a user would recognise one, as `status` shows them.
        headline_settings: The settings that are shown beside them.
        companions: The roles whose artifacts suit only one artifact of this kind, and are restored with it.
        is_deterministic: Whether its rows and their order follow from the recipe alone, on any machine.
        goes_stale: Whether replacing it marks whatever was made from it as stale.
        trains_on_images: Whether it is fitted to a dataset's images, and so must not be scored on them.
        follows_inputs: Whether `prune` keeps it, though no ref leads to it, for as long as it keeps all its inputs.
        seeds_next: Whether the next one built copies most of its content, so that `prune` keeps the newest till then.
    """

    name: str
    version: int = 1
    fixes: tuple[Fix, ...] = ()
    role: str | None = None
    noun: str | None = None
    commands: tuple[Callable[[Spell], str], ...] = ()
    headline_metrics: tuple[str, ...] = ()
    headline_settings: tuple[str, ...] = ()
    companions: tuple[str, ...] = ()
    is_deterministic: bool = False
    goes_stale: bool = False
    trains_on_images: bool = False
    follows_inputs: bool = False
    seeds_next: bool = False

    def version_for(self, settings: Settings, source_count: int) -> int:
        """Return the current version of a recipe that has these settings and this many source files."""
        versions = [fix.version for fix in self.fixes if fix.affects(settings, source_count)]
        return max([self.version, *versions])

    def how_to_make(self, spell: Spell = command) -> str:
        """Spell the commands that make one, for a message."""
        return ", or ".join(call(spell) for call in self.commands)


def _reads_tables(settings: Settings, source_count: int) -> bool:
    return source_count > 1 or not settings["has_dump"]


def _uses_adamax_weight_decay(settings: Settings, source_count: int) -> bool:
    config = settings.get("config", {})
    return config.get("optimizer") == "adamax" and bool(config["weight_decay"])


GRAPH = Kind(
    "graph",
    # A dump alone gives the same graph as in version 1, and so keeps its embeddings.
    fixes=(
        Fix(
            2,
            _reads_tables,
            lambda: (
                f"Rows of its tables may have been lost. Run {command('build_conceptnet')} again, "
                f"naming its {argument('triples')}."
            ),
        ),
        Fix(2, lambda settings, _: settings["around"] is not None),
    ),
    role="conceptnet",
    commands=(lambda spell: spell("build_conceptnet"),),
    headline_metrics=("nodes", "edges", "edits"),
    is_deterministic=True,
    goes_stale=True,
)
EMBEDDINGS = Kind("embeddings", role="conceptnet", headline_settings=("scorer", "dim"), goes_stale=True)
INDEX = Kind("index", role="conceptnet", headline_settings=("encoder",))
TEXT_VECTORS = Kind("text-vectors", headline_metrics=("terms",), follows_inputs=True, seeds_next=True)
WORD_VECTORS = Kind("word-vectors", is_deterministic=True)
KGE_BENCHMARK = Kind("kge-benchmark", version=2, headline_settings=("scorer", "dim"))

DATASET = Kind(
    "dataset",
    fixes=(
        Fix(
            2,
            lambda settings, _: settings["format"] == "table",
            lambda: f"Rows may have been lost, or two photos taken for one. Run {command('import_dataset')} again.",
        ),
        Fix(2, lambda settings, _: settings["format"] in ("aokvqa", "clevr")),
    ),
    role="dataset",
    commands=(
        lambda spell: spell("import_dataset", "okvqa", "FOLDER"),
        lambda spell: spell("import_dataset", "table", "FILE"),
    ),
    headline_metrics=("splits", "images"),
    companions=("features", "captions", "articlenet"),
    is_deterministic=True,
    goes_stale=True,
)
GRID = Kind("grid", version=2, headline_metrics=("images",))
FEATURES = Kind(
    "features",
    version=2,
    role="features",
    commands=(lambda spell: spell("extract_features", "FOLDER"), lambda spell: spell("import_features", "FILE")),
    headline_metrics=("images",),
    goes_stale=True,
)
CAPTIONS = Kind(
    "captions",
    version=2,
    role="captions",
    commands=(
        lambda spell: spell("extract_features", "FOLDER", captions=2),
        lambda spell: spell("import_captions", "FILE"),
    ),
    headline_metrics=("images",),
    goes_stale=True,
)
PICTURES = Kind("pictures", headline_metrics=("images",))

WIKIPEDIA = Kind(
    "wikipedia",
    fixes=(
        Fix(
            2,
            lambda settings, _: True,
            lambda: f"Some of its sentences may be garbled. Run {command('build_wikipedia')} again, naming its source.",
        ),
    ),
    role="wikipedia",
    noun="corpus",
    commands=(lambda spell: spell("build_wikipedia", "FILE"),),
    headline_metrics=("articles", "sentences"),
    companions=("dense",),
    is_deterministic=True,
    goes_stale=True,
)
DENSE = Kind(
    "dense",
    version=2,
    role="dense",
    noun="dense index",
    commands=(lambda spell: spell("build_wikipedia", "FILE", dense=True),),
)
FACT_INDEX = Kind("fact-index", noun="fact index", headline_metrics=("facts",), follows_inputs=True)
SENTENCE_INDEX = Kind("sentence-index", noun="sentence index", headline_metrics=("sentences",), follows_inputs=True)
LABEL_INDEX = Kind(
    "label-index", noun="index of photo labels", headline_metrics=("names",), follows_inputs=True, seeds_next=True
)
PASSAGES = Kind("passages", noun="dataset's passages", headline_metrics=("questions",), follows_inputs=True)
RETRIEVAL = Kind("retrieval")
ARTICLENET = Kind(
    "articlenet",
    version=2,
    role="articlenet",
    noun="ArticleNet",
    commands=(lambda spell: spell("train_articlenet"),),
    headline_metrics=("accuracy",),
    goes_stale=True,
    trains_on_images=True,
)

CONCEPTS = Kind("concepts")
DETECTOR = Kind("detector", trains_on_images=True)
PRETRAINING = Kind("pretraining", trains_on_images=True)
RUN = Kind(
    "run",
    # Version 1 ignored Adamax's weight decay. Other finished runs are still right, and too costly to redo.
    fixes=(Fix(2, _uses_adamax_weight_decay),),
    role="run",
    commands=(lambda spell: spell("vqa_train"),),
    headline_metrics=("held_out_accuracy",),
    trains_on_images=True,
)
EVALUATION = Kind("evaluation", version=2, headline_metrics=("accuracy",), follows_inputs=True)

KINDS = {kind.name: kind for kind in list(globals().values()) if isinstance(kind, Kind)}

# Each role, and the kind that says how to make it. Where stages share a role, that is the first stage.
ROLES = {kind.role: kind for kind in KINDS.values() if kind.role and kind.commands}


def kind_named(name: str) -> Kind:
    """Return the declaration of a kind. One that only a later kbtools declares gets the defaults."""
    return KINDS.get(name) or Kind(name)


def stages_of(role: str) -> list[str]:
    """Return the names of the kinds that a role's refs can point at, in the order that they are built."""
    return [kind.name for kind in KINDS.values() if kind.role == role]
