"""The `flowgap` command.

Each module here that has a Typer `app` adds its commands. A command that is named after its module
loads only that module. `--help` loads them all, so they import slow libraries (numpy, scapy,
pyroute2, pydantic) inside their functions.
"""

import atexit
import gc
import os
import sys
from importlib import import_module
from pkgutil import iter_modules
from typing import Annotated

import typer
from typer.core import TyperCommand

from flowgap.cli.help import (
    FIRST_STEPS,
    GroupedCommands,
    PlainCommand,
    PlainGroup,
    epilog,
    examples_of,
)
from flowgap.cli.process import GuardedOutput, cleaning_up_on_signals, failing_in_json
from native.base.console import exit_on_error
from native.base.guard import one_command


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"flowgap {version('flowgap')}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """flowgap spreads RoCEv2 flows over a network's paths, and measures what that gains."""


def build_app(command: str = "") -> typer.Typer:
    app = typer.Typer(
        cls=GroupedCommands,
        epilog=epilog(FIRST_STEPS),
        callback=_root,
        no_args_is_help=True,
        add_completion=False,
        context_settings={"help_option_names": ["-h", "--help"]},
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    modules = [found.name for found in iter_modules(__path__)]
    if command in modules and hasattr(import_module(f"{__name__}.{command}"), "app"):
        modules = [command]
    for name in modules:
        module = import_module(f"{__name__}.{name}")
        if hasattr(module, "app"):
            for each in module.app.registered_commands:
                each.epilog = epilog(examples_of(each.name or each.callback.__name__))
            app.add_typer(module.app)
    _show_plain_help(app)
    return app


def _show_plain_help(app: typer.Typer) -> None:
    for command in app.registered_commands:
        if command.cls in (None, TyperCommand):
            command.cls = PlainCommand
    for group in app.registered_groups:
        if group.typer_instance:
            group.cls = PlainGroup
            _show_plain_help(group.typer_instance)


def _start_quickly() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # numpy's extra threads would only spin
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")  # finding them scans every package
    # Imports make many objects and almost no garbage, so collecting it early only costs time.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)


@one_command()
def main() -> None:
    _start_quickly()
    if sys.stderr is None:  # it was closed, and `print` would send notes to standard output
        sys.stderr = open(os.devnull, "w")  # noqa: PTH123, SIM115
    with cleaning_up_on_signals(), failing_in_json(sys.argv, GuardedOutput()), exit_on_error():
        build_app(*sys.argv[1:2])(prog_name="flowgap")
