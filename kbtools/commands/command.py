"""Declare a command as a class, so that commands share groups of options by inheritance."""

import atexit
import gc
import inspect
import json
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, TypeVar

import typer
from typer import Option
from typer.core import TyperGroup

from kbtools.console.failures import describe_failure, reliable_interrupts
from kbtools.console.messages import command_line_spelling
from kbtools.console.terminal import render
from kbtools.runtime.distributed import Ranks

OUTPUT_PANEL = "Workspace and output"
Result = Mapping[str, Any]


class Command:
    """One command. Its docstring is its help, and its annotated attributes are its arguments and options.

    Each attribute is named after the keyword of the Python function that `execute` calls.
    """

    EXAMPLE: ClassVar[str]

    workspace: Annotated[
        Path | None,
        Option(
            help="Where everything is stored.",
            metavar="DIR",
            show_default="$KBTOOLS_WORKSPACE, else ./kbtools-workspace",
            rich_help_panel=OUTPUT_PANEL,
        ),
    ] = None
    as_json: Annotated[
        bool, Option("--json", help="Print one JSON document.", show_default="off", rich_help_panel=OUTPUT_PANEL)
    ] = False

    def __init__(self, given: Mapping[str, Any]) -> None:
        vars(self).update(given)

    def arguments(self) -> dict[str, Any]:
        """Return the keywords for the function: only what the user gave, so that its own defaults decide the rest."""
        given = {name: value for name, value in vars(self).items() if name != "as_json"}
        return {"workspace": self.workspace} | given

    def execute(self) -> Result | None:
        """Call the function, and return what there is to print. Imports belong here, so that `--help` is quick."""
        raise NotImplementedError

    def for_people(self, result: Result) -> Result:
        """Choose what to print without `--json`."""
        return result

    def exit_status(self, result: Result) -> int:
        """Return the exit status for a result that has been printed."""
        return 0

    def show(self, result: Result) -> None:
        """Print a result on stdout. Under torchrun, only the main process does."""
        text = json.dumps(result, indent=1) if self.as_json else "\n".join(render(self.for_people(result)))
        if Ranks.launched().is_main:
            encoding = sys.stdout.encoding
            typer.echo(text.encode(encoding, "backslashreplace").decode(encoding))


class Application(typer.Typer):
    """The program's entry point. It keeps the garbage collector from taking a fifth of a look-up's time."""

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        gc.set_threshold(50_000)  # imports make many objects and no garbage
        atexit.register(_skip_last_collection)
        return super().__call__(*arguments, **options)


def _skip_last_collection() -> None:
    """Freeze all objects as the process ends, unless Triton is loaded: it would report its own as leaked."""
    if "triton" not in sys.modules:
        gc.freeze()


class CommandsByJob(TyperGroup):
    """Lists commands in `--help` in the order of `JOBS`, the titles of their panels."""

    JOBS: ClassVar[tuple[str, ...]]

    def list_commands(self, context: Any) -> list[str]:
        jobs = {name: getattr(command, "rich_help_panel", None) for name, command in self.commands.items()}
        return [name for job in self.JOBS for name in jobs if jobs[name] == job]


def print_version(asked: bool) -> None:
    """Print the installed version and exit, if `--version` was given."""
    if asked:
        from importlib.metadata import version

        typer.echo(f"kbtools {version('kbtools')}")
        raise typer.Exit


AnyCommand = TypeVar("AnyCommand", bound=type[Command])


def register(
    app: typer.Typer, name: str, panel: str | None = None, **settings: Any
) -> Callable[[AnyCommand], AnyCommand]:
    """Add the decorated class to `app` as the command `name`, listed in `--help` under `panel`."""

    def decorate(command: AnyCommand) -> AnyCommand:
        def callback(context: typer.Context, **values: Any) -> None:
            flags = {each.name: each.opts[0] for each in context.command.params if each.name}
            flags = {key: flag if flag.startswith("-") else key.upper() for key, flag in flags.items()}
            with command_line_spelling(flags, values.get("workspace")):
                status = _run(command({key: value for key, value in values.items() if _was_given(context, key)}))
            raise typer.Exit(status)

        # typer reads a command's options from its function's signature.
        parameters = [_parameter("context", typer.Context), *_parameters(command)]
        callback.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        callback.__annotations__ = {each.name: each.annotation for each in parameters}
        epilog = f"Example: kbtools {command.EXAMPLE}"
        app.command(name, help=command.__doc__, epilog=epilog, rich_help_panel=panel, **settings)(callback)
        return command

    return decorate


def _parameters(command: type[Command]) -> list[inspect.Parameter]:
    """List a command's own options first, and then those of the groups that it inherits."""
    parameters: dict[str, inspect.Parameter] = {}
    for group in command.__mro__:
        for name, annotation in inspect.get_annotations(group).items():
            if name.islower():
                parameters.setdefault(
                    name, _parameter(name, annotation, vars(group).get(name, inspect.Parameter.empty))
                )
    return list(parameters.values())


def _parameter(name: str, annotation: Any, default: Any = inspect.Parameter.empty) -> inspect.Parameter:
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, annotation=annotation, default=default)


def _was_given(context: typer.Context, name: str) -> bool:
    source = context.get_parameter_source(name)
    return source is not None and source.name != "DEFAULT"


def _run(command: Command) -> int:
    """Run a command with its progress on stderr. A failure that the user can act on becomes one message."""
    import logging

    from kbtools.workspace.artifact import diagnose_damage

    logger = logging.getLogger("kbtools")
    handler = logging.StreamHandler(sys.stderr)
    logger.addHandler(handler)
    logger.setLevel(logging.INFO if Ranks.launched().is_main else logging.ERROR)
    try:
        with reliable_interrupts(), diagnose_damage():
            result = command.execute()
            if result is None:
                return 0
            command.show(result)
            return command.exit_status(result)
    except KeyboardInterrupt:
        typer.echo("Interrupted. Any unfinished work resumes when its command is run again.", err=True)
        return 130
    except Exception as error:
        message = describe_failure(error)
        if message is None:
            raise
        typer.echo(f"Error: {message}", err=True)
        return 1
    finally:
        logger.removeHandler(handler)
