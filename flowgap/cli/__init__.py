"""The `flowgap` command.

Each module here that has a Typer `app` adds its commands. All are imported on every
start, so they import numpy, scapy, pyroute2, pydantic and the like inside their functions.
"""

from importlib import import_module
from pkgutil import iter_modules
from typing import Annotated

import typer

from native.base.console import exit_on_error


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
    """Opens flowlet gaps in RoCEv2 traffic, and measures what they gain."""


def build_app() -> typer.Typer:
    app = typer.Typer(
        callback=_root,
        no_args_is_help=True,
        add_completion=False,
        context_settings={"help_option_names": ["-h", "--help"]},
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    for found in iter_modules(__path__, f"{__name__}."):
        module = import_module(found.name)
        if hasattr(module, "app"):
            app.add_typer(module.app)
    return app


def main() -> None:
    with exit_on_error():
        build_app()(prog_name="flowgap")
