import os

import pytest

from testbed.study import demo


@pytest.fixture
def without_root(monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 1000)


def test_without_root_the_demo_runs_in_virtual_time_and_says_so(without_root, capsys):
    results = demo.run_demo()
    demo.print_demo(results)
    printed = capsys.readouterr()
    assert "virtual time" in printed.out
    assert "need root" in printed.err
    off, hf2t, drain = (result.summary for result in results)
    assert off["gaps_injected"] == 0 < drain["gaps_injected"] < hf2t["gaps_injected"]
    assert drain["goodput_gbps"] > off["goodput_gbps"]
    assert f"{drain['goodput_gbps']:.0f}" in printed.out
