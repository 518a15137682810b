"""What can be checked of the manual without running it: its commands and settings."""

import re
import shlex

import pytest
from typer.main import get_command

from flowgap.cli import build_app
from hostagent.daemon import AgentDaemonConfig
from native.daemon.config import load_config
from tests.manual import GUIDES, NOT_RUN, PAGES, SHORTER, blocks
from tests.support import MS

COMMANDS = get_command(build_app()).commands


def written_commands(page):
    """Those in blocks, whether they are run or not, and those in the text that have options."""
    inline = re.findall(r"`(flowgap [^`]* -[^`]*)`", page.read_text())
    script = "\n".join([*blocks(page, "sh"), *inline])
    script = re.sub(r"ssh .*-c '(.*)'", r"\1", script)
    lines = re.findall(r"(?:^|sudo |-- |\| )flowgap (?=(.*))", script, re.MULTILINE)
    return [re.split(r" [|>&#]", line)[0] for line in lines]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_every_command_parses(page):
    commands = written_commands(page)
    assert commands
    for command in commands:
        # Parsing would load a plug-in, which only running the page writes.
        name, *words = shlex.split(re.sub(r"--plugin \S+", "", command))
        assert not COMMANDS[name].make_context(name, words).args, command


def test_the_services_settings_load(tmp_path):
    (settings,) = blocks(GUIDES / "deployment.md", "toml")
    (tmp_path / "inline.toml").write_text(settings)
    assert load_config(AgentDaemonConfig, tmp_path / "inline.toml", {}).agent.timeout == 5 * MS


def test_each_block_that_is_left_out_or_shortened_is_still_there():
    text = "".join(page.read_text() for page in PAGES)
    assert [start for start in NOT_RUN if f"```sh\n{start}" not in text] == []
    assert [pattern for pattern in SHORTER if not re.search(pattern, text, re.MULTILINE)] == []
