"""`flowgap demo`."""

import typer

from native.base.console import JsonFlag, print_json

app = typer.Typer()


@app.command()
def demo(as_json: JsonFlag = False) -> None:
    """Run colliding flows with the agent off and on: live as root, else in virtual time."""
    from testbed.study.demo import possible_goodput, print_demo, run_demo

    results = run_demo()
    if as_json:
        runs = [result.overview() for result in results]
        possible = possible_goodput()
        print_json({"mode": results[0].mode, "runs": runs, "possible_goodput_gbps": possible})
    else:
        print_demo(results)
