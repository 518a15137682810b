"""`flowgap pin`."""

from typing import Annotated

import typer

from hostagent.pin.library import MAX_PROBE_MS, avoided, library_path, preloading
from native.base.console import note
from native.base.errors import BadInput, blaming
from native.base.launch import replace_process, starting_environment
from native.base.units import DURATION

app = typer.Typer()


@app.command(context_settings={"allow_interspersed_args": False})
def pin(
    command: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="-- COMMAND",
            help="The RDMA program, or a launcher that starts it on this host, such as torchrun. "
            "With srun or mpirun, put flowgap pin after the launcher.",
        ),
    ] = None,
    avoid: Annotated[
        list[str] | None,
        typer.Option(
            metavar="ADDRESS,...",
            help="Keep QPs off every path that has this IP address as a hop in `flowgap paths`. "
            "Two addresses joined by a dash stand for the link between those two hops, and not "
            "for a range. May be repeated.",
        ),
    ] = None,
    probe_time: Annotated[
        str | None,
        typer.Option(
            metavar="TIME",
            help="How long to probe the paths to each peer, at most. By default, 2s.",
        ),
    ] = None,
    verbose: Annotated[
        bool, typer.Option("--verbose", "-v", help="Print each QP's source port and path.")
    ] = False,
    library: Annotated[
        bool,
        typer.Option("--library", help="Only print the library's path, to put in LD_PRELOAD."),
    ] = False,
) -> None:
    """Run an RDMA program with its QPs spread evenly over the paths to each peer."""
    settings = {"FLOWGAP_PIN_VERBOSE": "1"} if verbose else {}
    if avoid:
        with blaming("--avoid"):
            settings["FLOWGAP_PIN_AVOID"] = ",".join(avoided(avoid))
    if probe_time is not None:
        with blaming("--probe-time"):
            settings["FLOWGAP_PIN_PROBE_MS"] = str(_milliseconds(probe_time))
    if library:
        if command or settings:
            remedy = "".join(f"; set {name}={value} yourself" for name, value in settings.items())
            raise BadInput(
                f"--library only prints a path, so give it no command or other option{remedy}"
            )
        print(library_path())
    elif command:
        environment = starting_environment()
        environment = environment | preloading(environment) | settings
        if verbose:
            note(f"preloading {library_path()}; it prints a line for each QP that connects")
        replace_process(command, environment)
    else:
        raise BadInput("give a command after --, such as `flowgap pin -- ib_write_bw -q 4`")


def _milliseconds(text: str) -> int:
    milliseconds = DURATION.parse(text) // 10**6
    if not 1 <= milliseconds <= MAX_PROBE_MS:
        raise BadInput(f"give a time from 1ms to {MAX_PROBE_MS // 1000}s")
    return milliseconds
