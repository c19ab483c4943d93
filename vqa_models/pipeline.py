"""`vqa_train` and `grid`: train any model of the catalog, and score it."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict
from itertools import product
from typing import TYPE_CHECKING, Any, Generic

from kbtools.console.messages import argument
from kbtools.console.progress import log
from kbtools.datasets.dataset import Dataset
from kbtools.datasets.example import Example
from kbtools.datasets.subset import digest_questions, without_images
from kbtools.errors import BadInput
from kbtools.runtime.config import as_list, choose, override
from kbtools.training.refit import TrainingPass, train_and_refit
from kbtools.training.runtime import PRESETS, Runtime
from kbtools.vision.trained_images import record_images, training_images
from kbtools.workspace import kinds
from kbtools.workspace.artifact import Recipe
from kbtools.workspace.refs import validate_name
from kbtools.workspace.workspace import Stage, WorkspaceLike, as_workspace
from vqa_models.catalog import CATALOG, default_knowledge, kind_named, parse_knowledge
from vqa_models.comparison import GridComparison, compare
from vqa_models.kind import Metrics, ModelKind, RunRequest, TrainingJob
from vqa_models.runs.config import RunConfig
from vqa_models.runs.leaks import scorable_examples
from vqa_models.runs.naming import check_name, default_name, name_run
from vqa_models.runs.spec import Config, RunSpec
from vqa_models.runs.unpinned import explain_retraining
from vqa_models.scoring import Evaluation, evaluate
from vqa_models.settings import parse_settings

if TYPE_CHECKING:
    from kbtools.training.loop import FitResult


def vqa_train(
    workspace: WorkspaceLike = None,
    model: str = "ban",
    knowledge: str | Iterable[str] | None = None,
    dataset: str | None = None,
    *,
    name: str | None = None,
    replace: bool = False,
    preset: str = "small",
    exclude_images_of: str | None = None,
    skip_seen: bool = False,
    runtime: Runtime | None = None,
    **settings: Any,
) -> Evaluation:
    """Train a model, keep its best epoch on held-out training images, and score the test split.

    Missing inputs are built first. A finished run with the same settings is only scored.

    Args:
        workspace: Where the inputs are, and where the run is stored.
        model: A name in `vqa_models.catalog.CATALOG`.
        knowledge: "none", or knowledge sources, as a list or as in "kge,articlenet". By default none or, for
            "vlm", whichever of "facts" and "sentences" the workspace has.
        dataset: The dataset's name. By default the workspace's only one.
        name: What to call the run. By default the model and its knowledge, as in "ban-kge".
        replace: Take the name even from a run that has other settings.
        preset: "small" or "paper".
        exclude_images_of: A dataset whose test images must not be trained on.
        skip_seen: Leave out the test questions about images that were trained on, instead of refusing.
        runtime: The device and precision.
        **settings: Fields of the model's config, such as `epochs`, and the model's own options, which the docstring
            of its `ModelKind` and docs/models.md list.

    Returns:
        What `evaluate` returns for the test split or, if the dataset has none, for the held-out questions.
    """
    workspace = as_workspace(workspace)
    runtime = runtime or Runtime()
    model = choose("model", model, CATALOG)
    preset = choose("preset", preset, PRESETS)
    sources = default_knowledge(workspace, model) if knowledge is None else parse_knowledge(model, knowledge)
    name = name and validate_name(name)

    kind = kind_named(model)
    config, options = parse_settings(kind, preset, settings)
    if exclude_images_of and not kind.needs.training:
        raise BadInput(f"{model} is not trained, so it has no use for {argument('exclude_images_of')}. Leave it out.")
    excluded = Dataset.open(workspace, exclude_images_of) if exclude_images_of else None
    builder = RunBuilder(kind, RunRequest(workspace, sources, dataset, preset, config, options, runtime, excluded))

    recipe = builder.recipe()
    split = "test" if "test" in builder.dataset.splits else "held-out"
    builder.check_leaks(split, skip_seen)
    explain_retraining(workspace, recipe)
    check_name(workspace, name, recipe, replace)
    log.info("The run uses %s", ", ".join(recipe.input_ids.values()))
    run = workspace.publish(recipe, builder.build, distributed=True)
    name = name_run(workspace, run, recipe, name, default_name(model, sources, config), replace)
    return evaluate(workspace, name, split, runtime, skip_seen)


class RunBuilder(Generic[Config]):
    """A run whose inputs are ready, and which can now be trained. Training never sees the test split.

    Attributes:
        subset: The questions to learn from and to hold out, or None for a model that is not trained.
        validation: The held-out questions that choose the epoch: those whose images no input was trained on.
        trained_on: The identities of the images that the run or any of its inputs is trained on.
    """

    def __init__(self, kind: ModelKind[Config], request: RunRequest[Config]) -> None:
        self.kind = kind
        self.request = request
        artifacts, self.subset = kind.inputs(request)
        if request.excluded:
            artifacts["excluded"] = request.excluded.artifact
        self.spec = RunSpec(kind.name, request.config, artifacts)
        self.dataset = Dataset(artifacts["dataset"])
        self.validation: list[Example] = []
        self.trained_on = training_images(self.spec.before_refit().inputs.values())
        if self.subset:
            self.validation = without_images(self.subset.held_out, self.subset.identify, self.trained_on)
            # A refitted input adds only the held-out images, which the run's own refit has too.
            self.trained_on |= self.subset.identities(request.config.refit or kind.learns_from_held_out(self.spec))
        self.trained_on |= kind.fitted_images(self.spec)

    def recipe(self) -> Recipe:
        """Return everything that decides the run's weights. A stored run with the same recipe is reused."""
        settings = {
            "model": self.spec.model,
            "knowledge": list(self.request.knowledge),
            "config": asdict(self.spec.config),
            "bf16": self.request.runtime.uses_bf16,
        }
        if self.subset:
            settings |= self.subset.settings
            if self.validation != self.subset.held_out:
                settings["validation"] = digest_questions(self.validation)
        return Recipe(kinds.RUN, settings, self.spec.inputs)

    def check_leaks(self, split: str, skip_seen: bool) -> None:
        """Refuse, before any training, a run that could not be scored on this split."""
        if self.subset:
            scorable_examples(self.dataset.examples(split), self.subset.identify, self.trained_on, split, skip_seen)

    def build(self, stage: Stage) -> Metrics:
        """Train the model into `stage`, if it needs training, and return the run's metrics."""
        record_images(stage.out, self.trained_on)
        subset = self.subset
        if subset is None:
            return {}
        if unusable := len(subset.held_out) - len(self.validation):
            outcome = "the others choose the epoch" if self.validation else "the last epoch is kept"
            log.warning(
                "The run to start from was fitted to the images of %d held-out questions, so %s", unusable, outcome
            )

        def train(training_pass: TrainingPass[Example, Metrics]) -> tuple["FitResult", Metrics]:
            job = TrainingJob(
                spec=self.spec if training_pass.is_refit else self.spec.before_refit(),
                train_examples=training_pass.train_examples,
                held_out=training_pass.held_out,
                epochs=training_pass.epochs,
                runtime=self.request.runtime,
                out=stage.out,
                work=training_pass.work,
                first_metrics=training_pass.first_output or {},
            )
            return self.kind.train(job)

        config = self.spec.config
        refit_examples = subset.trained_on(refit=True) if config.refit else None
        result, metrics, _ = train_and_refit(
            train, subset.train_examples, self.validation, refit_examples, config.epochs, stage.work
        )
        result.write_log(stage.out)
        if "held_out_accuracy" in result.metrics:
            metrics["held_out_accuracy"] = round(result.metrics["held_out_accuracy"], 2)
        return metrics | {"best_epoch": result.epoch, "seconds": round(result.seconds, 1), "threads": result.threads}


def grid(
    workspace: WorkspaceLike,
    models: str | Sequence[str],
    knowledge: str | Sequence[str],
    seeds: int | Sequence[int] = (0,),
    **options: Any,
) -> GridComparison:
    """Train each model with each knowledge that it can use and each seed, skipping finished runs, and compare them.

    Args:
        workspace: Where the inputs are, and where the runs are stored.
        models: Names in the catalog.
        knowledge: Combinations of sources, such as ["none", "kge,articlenet"].
        seeds: The seeds to train with.
        **options: Keywords for `vqa_train`. A `seed` among them is added to each of `seeds`.

    Returns:
        What `compare` returns, with the combinations that were `skipped` because the model cannot use that knowledge.
    """
    workspace = as_workspace(workspace)
    first_seed = override(RunConfig(), seed=options.pop("seed", None)).seed
    models = [choose("model", model, CATALOG) for model in as_list(models)]
    seeds = as_list(seeds)
    requested = [(model, parse_knowledge(None, sources)) for model, sources in product(models, as_list(knowledge))]
    usable = [(model, sources) for model, sources in requested if set(sources) <= set(CATALOG[model].knowledge)]
    if not usable:
        parse_knowledge(*requested[0])  # raises the error that says what the model can use
    if "model" in options or (options.get("name") and len(usable) * len(seeds) > 1):
        raise BadInput("A grid sets each run's model and name itself. Leave those out of the settings.")
    runs = []
    for (model, sources), seed in product(usable, seeds):
        runs.append(vqa_train(workspace, model, sources, seed=first_seed + seed, **options)["run"])
    skipped = [f"{model} with {','.join(sources)}" for model, sources in requested if (model, sources) not in usable]
    comparison = compare(workspace, runs, runtime=options.get("runtime"), skip_seen=options.get("skip_seen", False))
    return {**comparison, "skipped": skipped}
