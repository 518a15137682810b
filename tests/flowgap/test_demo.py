import json
import os

import pytest

from flowgap.cli import demo as command
from testbed.study import demo


@pytest.fixture
def without_root(monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 1000)


def test_without_root_the_demo_runs_in_virtual_time_and_says_so(without_root, capsys):
    results = demo.run_demo()
    demo.print_demo(results)
    printed = capsys.readouterr()
    assert "table are simulated" in printed.out
    assert "need root" in printed.err
    off, drain, stripe = (result.summary for result in results)
    assert f"policy off: {off['goodput_gbps']:.0f} Gb/s" in printed.err
    assert off["gaps_injected"] == stripe["gaps_injected"] == 0 < drain["gaps_injected"]
    assert drain["fct_us"]["mean"] < off["fct_us"]["mean"]
    assert stripe["naks"] == 0 < stripe["resequenced"]
    possible = demo.possible_goodput()
    assert 2 * off["goodput_gbps"] < 0.9 * possible < stripe["goodput_gbps"] <= possible
    for figure in (possible, drain["goodput_gbps"], stripe["goodput_gbps"]):
        assert f" {figure:.0f} " in printed.out


def test_the_json_has_each_run_and_what_is_possible(without_root, capsys):
    command.demo(as_json=True)
    document = json.loads(capsys.readouterr().out)
    goodputs = [run["summary"]["goodput_gbps"] for run in document["runs"]]
    assert (document["mode"], len(goodputs)) == ("virtual", 3)
    assert max(goodputs) <= document["possible_goodput_gbps"] < 6 * 100
