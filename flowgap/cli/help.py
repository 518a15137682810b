"""How `--help` is laid out: commands in groups, and examples under each."""

from collections.abc import Iterable
from typing import Any

from typer.core import TyperCommand, TyperGroup

from native.base.console import unmarked

GROUPS = {
    "Start here": ("demo", "doctor", "scenarios", "algorithms"),
    "Experiments, in virtual time": (
        "run",
        "compare",
        "sweep",
        "tune",
        "search",
        "report",
        "explain",
    ),
    "Captures": ("analyze", "shape", "replay"),
    "A lab on this machine": ("up", "status", "exec", "capture", "link", "change", "down"),
    "Benchmarks": ("perf", "vm", "bench"),
    "On real machines": ("paths", "pin", "agent", "switch", "control"),
}

# Without the leading "flowgap". The first word says whose help shows it.
EXAMPLES = (
    "demo",
    "doctor",
    "doctor --require af-xdp,tcpreplay",
    "scenarios",
    "scenarios incast > mine.toml",
    "scenarios league",
    "algorithms drain",
    "run collision --policy off",
    "run collision --balancer ecmp --policy stripe",
    "run collision --balancer spray --policy off --resequence",
    "run mine.toml --balancer letflow --set workload.load=0.6 -o result.json",
    "compare collision",
    "compare collision --seeds 3 --all",
    "compare asymmetric --seeds 3 --also policy=hf2t -o results",
    "sweep collision --vary policy=off,drain --vary timeout=50us,200us",
    "tune collision",
    "tune ai-ring --policy pin --mode ecmp --qps 2,4",
    "search --count 20 --policy drain",
    "report result.json",
    "report collision-sweep --figures figures",
    "explain result.json",
    "explain result.json --flow 3 --perfetto flow.json --plot flow.png",
    "analyze roce.pcap --timeout 100us",
    "analyze roce.pcap --check-icrc --plot gaps.png",
    "analyze roce.pcap --try-policy hf2t,periodic --try-timeouts 16us,64us",
    "analyze tcp.pcap roce.pcap --plot gaps.png",
    "shape roce.pcap shaped.pcap --policy hf2t --timeout 100us",
    "replay roce.pcap --timeout 50ms --max-delay 1s",
    "replay roce.pcap --fit-only fitted.pcap",
    "up",
    "up lab --name mine --policy off",
    "up --guests h0,h2",
    "status --watch",
    "exec h0 -- ip address",
    "capture leaf0:spine1 -w up.pcap --duration 10s",
    "capture h0 -w - | flowgap analyze - --timeout 50ms",
    "link leaf0 spine0 --down",
    "link leaf0 spine0 --up --rate 10Mbps --loss 1%",
    "change --policy off",
    "down --all",
    "perf write_bw -s 65536 -q 4 --report_gbits",
    "perf all_reduce -b 1M -e 8M -f 2",
    "vm -- ib_write_bw -m 1024 -D 8",
    "paths 192.0.2.2",
    "paths 192.0.2.2 --device mlx5_0 --gid-index 3 --json",
    "pin -- ib_write_bw -q 4 192.0.2.2",
    "pin --avoid 10.0.0.7 --verbose -- torchrun train.py",
    "pin --library",
    "agent eth1 eth2 --timeout 5ms --control /run/agent.sock",
    "switch eth1 eth2 eth3 --route 192.0.2.1=eth1 --route 192.0.2.2=eth2,eth3",
    "control /run/agent.sock agent.policy=off",
)
FIRST_STEPS = ("demo", "compare collision", "analyze roce.pcap", "run --help")


def examples_of(command: str) -> list[str]:
    return [example for example in EXAMPLES if example.split()[0] == command]


def epilog(examples: Iterable[str]) -> str:
    """The `\\b` tells Typer not to wrap the paragraph."""
    lines = "".join(f"\n  flowgap {example}" for example in examples)
    return lines and f"\b\nExamples:{lines}"


class PlainCommand(TyperCommand):
    """Help is written in Markdown, for the manual's reference. A terminal shows code in quotes."""

    def get_help(self, ctx: Any) -> str:
        return unmarked(super().get_help(ctx))

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        """Typer puts a required argument in braces, which reads as a template left unfilled."""
        return [at.replace("{", "").replace("}", "") for at in super().collect_usage_pieces(ctx)]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        """As Typer's, but with no Python type, such as <list[Path]>, after an argument's name."""
        for kind in "argument", "option":
            own = (each for each in self.get_params(ctx) if each.param_type_name == kind)
            if rows := [row for each in own if (row := each.get_help_record(ctx))]:
                with formatter.section(f"{kind.title()}s"):
                    formatter.write_dl([(name.partition(" <")[0], text) for name, text in rows])


class PlainGroup(TyperGroup):
    def get_help(self, ctx: Any) -> str:
        return unmarked(super().get_help(ctx))


class GroupedCommands(PlainGroup):
    """Typer draws its panels only with Rich, which takes longer to import than all of `--help`."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for title, names in GROUPS.items():
            rows = [
                (name.ljust(width), (self.commands[name].help or "").partition("\n\n")[0])
                for name in names
                if name in self.commands
            ]
            with formatter.section(title):
                formatter.write_dl(rows)
