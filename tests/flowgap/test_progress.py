"""Progress goes to standard error, and changes nothing else."""

import os
import re

import pytest

from native.base import progress
from native.base.errors import BadInput
from native.base.progress import INTERVAL_VARIABLE, report_progress, showing_progress
from tests.studies import tiny
from tests.support import ROOT, flowgap


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    made = tmp_path_factory.mktemp("progress")
    flowgap("run", tiny(made), "-o", "run.json", "--pcap", "h0=h0.pcap", cwd=made)
    return made


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "line"),
    [
        ("run tiny.toml", r"tiny: \d+% done, \d of 4 flows finished"),
        ("explain run.json", r"run.json: \d+% done, \d of 4 flows finished"),
        ("shape h0.pcap out.pcap", r"h0.pcap: 100% done, pass 3, [\d,]+ packets"),
    ],
)
def test_a_log_gets_plain_lines_and_the_output_is_the_same(folder, command, line):
    often = os.environ | {"PYTHONPATH": str(ROOT), INTERVAL_VARIABLE: "1e-9"}
    shown = flowgap(*command.split(), "--json", cwd=folder, env=often)
    quiet = flowgap(*command.split(), "--json", cwd=folder)
    assert re.search(line, shown.stderr) and "\x1b" not in shown.stderr
    assert not re.search(line, quiet.stderr)
    assert shown.stdout == quiet.stdout


def test_a_series_of_short_jobs_gets_a_line_every_ten_seconds(monkeypatch, capsys):
    monkeypatch.delenv(INTERVAL_VARIABLE)
    monkeypatch.setattr(progress, "_logged_at", 0)
    for second in range(25):
        monkeypatch.setattr(progress.time, "monotonic", lambda now=second: now)
        with showing_progress(f"job {second}"):
            report_progress(0.5, "busy")
    monkeypatch.setattr(progress.time, "monotonic", lambda: 100)
    report_progress(1, "outside any command")
    assert capsys.readouterr() == ("", "job 10: 50% done, busy\njob 20: 50% done, busy\n")


@pytest.mark.parametrize("text", ["soon", "-1", "nan"])
def test_a_bad_interval_is_refused(monkeypatch, capsys, text):
    monkeypatch.setenv(INTERVAL_VARIABLE, text)
    with pytest.raises(BadInput, match="number of seconds"), showing_progress("job"):
        pass
