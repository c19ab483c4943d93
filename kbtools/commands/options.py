"""The options that several commands share. A command inherits the groups that it takes."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from kbtools.commands.command import Command, Result
from kbtools.console.terminal import without

HARDWARE_PANEL = "Hardware"
TRAINING_PANEL = "Training"


def flag(name: str, help: str, **settings: Any) -> Any:
    """Declare an option that takes no value."""
    return Option(name, help=help, show_default="off", **settings)


def preset_default(presets: Mapping[str, Any], field: str) -> str:
    """Describe a config field's default for `--help`, with the paper preset's where that differs."""
    small, paper = (getattr(presets[name], field) for name in ("small", "paper"))
    return str(small) if small == paper else f"{small}; paper: {paper}"


DatasetName = Annotated[str | None, Option(help="The dataset's name.", metavar="NAME", show_default="the only one")]
Limit = Annotated[int, Option("--limit", help="The most results to give.")]
Term = Annotated[str, Argument(help='Such as "Coffee pots", coffee_pot or /c/en/coffee_pot/n.', metavar="TERM")]
Split = Annotated[str, Option(help="One of the dataset's splits, or held-out.")]
SkipSeen = Annotated[bool, flag("--skip-seen", "Score only the images that were not trained on.")]
Overwrite = Annotated[bool, flag("--replace", "Overwrite a file that this command did not write.")]
Database = Annotated[
    str | None,
    Option(envvar="KBTOOLS_DB", help="A shared PostgreSQL database.", metavar="URL", show_default="the workspace's"),
]
ColumnOrder = Annotated[
    str | None, Option(help="The order of the columns in a file with no header.", show_default="head,relation,tail")
]


class DeviceOptions(Command):
    """For a command that runs a model. The function gets a `Runtime`."""

    device: Annotated[str, Option(help="auto, cpu, cuda or mps.", rich_help_panel=HARDWARE_PANEL)] = "auto"

    def arguments(self) -> dict[str, Any]:
        from kbtools.training.runtime import Runtime

        arguments = super().arguments()
        hardware = {name: arguments.pop(name) for name in ("device", "precision") if name in arguments}
        return arguments | {"runtime": Runtime(**hardware)}


class PrecisionOptions(DeviceOptions):
    """For a command that runs a model for long enough that bf16 pays."""

    precision: Annotated[str, Option(help="auto, bf16 or fp32.", rich_help_panel=HARDWARE_PANEL)] = "auto"


class TrainingOptions(PrecisionOptions):
    """For a command that trains. Named options win over `--set`, and `--set` over `--config`."""

    preset: Annotated[
        str, Option(help="small, or paper for the published sizes and schedule.", rich_help_panel=TRAINING_PANEL)
    ] = "small"
    epochs: Annotated[
        int | None,
        Option(help="Passes over the training data.", show_default="the preset's", rich_help_panel=TRAINING_PANEL),
    ] = None
    seed: Annotated[
        int, Option(help="On a CPU, a seed repeats its result at one thread count.", rich_help_panel=TRAINING_PANEL)
    ] = 0
    config: Annotated[
        Path | None,
        Option(help="A TOML file of settings.", metavar="FILE", show_default="none", rich_help_panel=TRAINING_PANEL),
    ] = None
    assignments: Annotated[
        list[str] | None,
        Option(
            "--set",
            help="Any field of the model's config, such as batch_size=64. Repeat it for more.",
            metavar="KEY=VALUE",
            show_default="none",
            rich_help_panel=TRAINING_PANEL,
        ),
    ] = None

    def arguments(self, *reserved: str) -> dict[str, Any]:
        """Add the settings of `--config` and `--set`, refusing the `reserved` keys there."""
        from kbtools.files.settings import read_settings

        arguments = super().arguments()
        return read_settings(arguments.pop("config", None), arguments.pop("assignments", ()), reserved) | arguments


class TrainingImageOptions(TrainingOptions):
    """For a command that trains on a dataset's images."""

    dataset: DatasetName = None
    train_fraction: Annotated[float, Option(help="Train on this share of the training images.")] = 1.0
    exclude_images_of: Annotated[
        str | None, Option(help="Never train on this dataset's test images.", metavar="DATASET", show_default="none")
    ] = None
    refit: Annotated[bool, flag("--refit", "Train again on all training images, for the best epoch count.")] = False


class ScoringOptions(Command):
    """For a command that scores files of predictions."""

    dataset: DatasetName = None
    split: Split = "test"
    column: Annotated[
        str | None, Option(help="The column or key that holds the predictions.", show_default="found by its name")
    ] = None


class ComparisonOutput(Command):
    """For a command that prints a comparison, whose categories would not fit a terminal."""

    def for_people(self, result: Result) -> Result:
        return without(result, "per_category")
