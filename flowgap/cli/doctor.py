"""`flowgap doctor`."""

import platform
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from native.base.console import JsonFlag, print_json, print_table, say, unmarked
from native.base.errors import RunFailed, blaming

if TYPE_CHECKING:
    from testbed.lab.doctor import Finding

app = typer.Typer()


@app.command()
def doctor(
    require: Annotated[
        list[str] | None,
        typer.Option(
            metavar="CHECK,...",
            help="Exit with code 1 unless these checks pass, as in af-xdp,tcpreplay. May be "
            "repeated.",
        ),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Check which features work on this machine, and say how to fix the others.

    Run it as root to check what labs and agents need.
    """
    from testbed.lab.doctor import chosen, examine

    findings = list(examine())
    with blaming("--require"):
        required = chosen(findings, (name for text in require or () for name in text.split(",")))
    unmet = [each for each in required if each.state != "ok"]
    if as_json:
        checks, names = list(map(asdict, findings)), [each.name for each in unmet]
        print_json({"kernel": platform.release(), "checks": checks, "unmet": names})
    else:
        _print(findings)
    if unmet:
        raise RunFailed("; ".join(f"{each.name} is required, but {each.state}" for each in unmet))


def _print(findings: list["Finding"]) -> None:
    print_table(
        ["Check", "State", "Needed for", "Detail"],
        ([each.name, each.state, each.needed_for, unmarked(each.detail)] for each in findings),
        title=f"Linux {platform.release()}, Python {platform.python_version()}\n",
        labels=4,
    )
    if fixes := [f"  {each.name}: {each.fix}" for each in findings if each.fix]:
        say("\nTo fix:", *fixes)
