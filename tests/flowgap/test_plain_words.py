"""No backtick, exponent or regular expression of ours reaches a user, and theirs stay as typed."""

import random
import re
from xml.etree.ElementTree import Element, tostring

import pytest
from typer.main import get_command
from typer.testing import CliRunner

from flowgap.cli import build_app
from native.base.console import unmarked
from native.base.errors import BadInput
from native.base.units import readable
from testbed.report.page import _add_note
from testbed.scenario.scenario import scenario_from

UNPLAIN = re.compile(r"`|\de[-+]\d|\\[wdW]|\[A-Z|\{\d+,\d+\}")
APP = build_app()


def commands(group, *words):
    yield words
    for name, command in getattr(group, "commands", {}).items():
        yield from commands(command, *words, name)


def test_every_help_is_plain():
    for words in [*commands(get_command(APP)), ("perf", "all_reduce")]:
        text = CliRunner().invoke(APP, [*words, "--help"]).stdout
        assert "Usage" in text and not UNPLAIN.findall(text), words


@pytest.mark.parametrize(
    "command",
    [
        "algorithms",
        "algorithms pin",
        "algorithms dcqcn",
        "scenarios",
        "run collision --policy off",
        "compare incast --seeds 2 --jobs 1 --set workload.size=2KB",
    ],
)
def test_typical_output_is_plain(command):
    done = CliRunner().invoke(APP, command.split())
    assert done.exit_code == 0 and not UNPLAIN.findall(done.output)


@pytest.mark.parametrize(
    "table", [{"workload": {"jobs": [{"name": "a b"}]}}, {"topology": {"switches": ["a b"]}}]
)
def test_a_bad_name_is_refused_in_words(table):
    with pytest.raises(BadInput, match=r"'a b' is not allowed; use up to \d+ .*letters") as error:
        scenario_from(table, "a")
    assert not UNPLAIN.findall(str(error.value))


def test_code_is_quoted_in_a_terminal_and_an_element_in_a_page():
    assert unmarked("the host's `ip\nlink` (or `run`)") == "the host's 'ip\nlink' (or 'run')"
    assert unmarked("run `pip install 'a[b]'`.") == "run \"pip install 'a[b]'\"."
    _add_note(page := Element("div"), "Try `a <b>`, then <i>.")
    assert "Try <code>a &lt;b&gt;</code>, then &lt;i&gt;." in tostring(page, "unicode")


def test_a_users_backticks_stay(monkeypatch):
    for text in "a`b`c", "`id`.toml: empty", "unknown key 'my `own` key'", "one ` alone":
        assert unmarked(text) == text
    monkeypatch.setattr("sys.argv", ["flowgap", "explain", "my `own` file"])
    assert unmarked("my `own` file: see `run`") == "my `own` file: see 'run'"


def test_a_number_has_its_digits_and_no_exponent():
    assert [readable(24761.2, 4), readable(0.0000123456), readable(999.9, 4), readable(99.97)] == [
        *("24,761", "0.0000123", "999.9", "100")
    ]
    dice = random.Random(1)
    for value in (dice.uniform(-1, 1) * 10 ** dice.randint(-12, 12) for _ in range(1000)):
        text = readable(value)
        assert "e" not in text and float(text.replace(",", "")) == pytest.approx(value, rel=0.005)
