"""`flowgap demo`."""

from typing import Annotated

import typer

from native.base.console import JsonFlag, print_json

app = typer.Typer()


@app.command()
def demo(
    guests: Annotated[
        bool,
        typer.Option(
            "--guests",
            help="Instead, run unmodified perftest on four virtual machines with Soft-RoCE. This "
            "needs root, and takes a few minutes.",
        ),
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """See what the agent does for flows that collide on one spine.

    It runs the scenario `collision` with the agent off, and with the policies drain and stripe. As
    root it sends real frames between network namespaces. Otherwise it simulates them.
    """
    if guests:
        from testbed.vm.demo import print_guest_demo, run_guest_demo

        (print_json if as_json else print_guest_demo)(run_guest_demo())
        return
    from testbed.study.demo import possible_goodput, print_demo, run_demo

    results = run_demo()
    if as_json:
        runs = [result.overview() for result in results]
        possible = possible_goodput()
        print_json({"mode": results[0].mode, "runs": runs, "possible_goodput_gbps": possible})
    else:
        print_demo(results)
