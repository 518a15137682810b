"""`flowgap doctor`."""

import platform
from dataclasses import asdict

import typer

from native.base.console import JsonFlag, print_json, print_table

app = typer.Typer()


@app.command()
def doctor(as_json: JsonFlag = False) -> None:
    """Try what flowgap needs of this machine, and say how to fix what is missing."""
    from testbed.lab.doctor import examine

    findings = list(examine())
    if as_json:
        print_json({"kernel": platform.release(), "checks": list(map(asdict, findings))})
        return
    print_table(
        ["Check", "State", "Needed for", "Detail"],
        ([each.name, each.state, each.needed_for, each.detail] for each in findings),
        title=f"Linux {platform.release()}, Python {platform.python_version()}\n",
        labels=4,
    )
    if fixes := [f"  {each.name}: {each.fix}" for each in findings if each.fix]:
        print("\nTo fix:", *fixes, sep="\n")
