"""The opening of a report: the findings and the picture of the fabric. And the CDF of FCTs."""

import base64
import csv
import io
import re
from pathlib import Path
from xml.etree.ElementTree import fromstring

import numpy as np
import pytest

import flowgap as api
from testbed.report.figures import Figures
from testbed.report.layout import Choices
from testbed.report.page import page_of
from testbed.report.sections import sections_of

pytestmark = pytest.mark.slow

FIXTURES = Path(__file__).parents[2] / "fixtures"


@pytest.fixture(scope="module")
def incast():
    return api.run(api.load_scenario("incast"), traces=True)


def plotted(result, name):
    plot = Figures({"run": result}, Choices()).plot(name)
    return plot.figure, list(csv.DictReader(io.StringIO(plot.data.decode())))


def test_a_report_opens_with_findings_and_the_fabric_and_names_stay_text(incast, tmp_path):
    incast.save(tmp_path / "run.json")
    text = (tmp_path / "run.json").read_text().replace("leaf1", "<b>$x$&")
    (tmp_path / "run.json").write_text(text)
    page = page_of(sections_of([tmp_path / "run.json"], names=["slowdown", "fabric"])).decode()
    assert page.index("1. PFC spreading from &lt;b&gt;$x$&amp;") < page.index("<img")
    assert page.index("<img") < page.index("<table") and "<b>" not in page
    picture = fromstring(base64.b64decode(re.search('base64,([^"]*)', page)[1]))
    assert "<b>$x$&" in picture.itertext()


@pytest.mark.parametrize("release", ["b197bbc", "afb69ea"])
def test_an_earlier_releases_result_is_reported_without_findings(release):
    sections = sections_of([FIXTURES / release / "result.json.gz"], names=["fabric", "fct-cdf"])
    assert b"without findings" in page_of(sections)
    assert [plot.name for plot in sections[0].plots] == ["fct-cdf"]


def test_the_picture_has_every_cable_with_the_loads_of_the_summary(incast):
    _, rows = plotted(incast, "fabric")
    loads = {(row["upper"], row["lower"]): float(row["load_down"]) for row in rows}
    loads |= {(row["lower"], row["upper"]): float(row["load_up"]) for row in rows}
    assert len(rows) == 16 + 2 * 2
    for link in incast.summary["links"]:
        assert loads[tuple(link["link"])] == pytest.approx(link["load"], abs=0.001)


def test_a_large_fabric_has_a_cell_for_each_cable_and_no_names_that_overlap():
    shape = {"topology.leaves": 32, "topology.spines": 8, "workload.senders": 4}
    result = api.run(api.load_scenario("incast", shape), traces=True)
    figure, rows = plotted(result, "fabric")
    figure.draw_without_rendering()
    axes = figure.axes[0]
    hosts, uplinks, ring, *_ = axes.collections
    assert hosts.get_array().count() + uplinks.get_array().count() == len(rows) == 512
    ((x, y),) = ring.get_offsets()
    loads = (uplinks if y > 1 else hosts).get_array().reshape(8, 32)
    ends = set(result.summary["findings"][0]["link"])
    (named,) = [row for row in rows if {row["lower"], row["upper"]} == ends]
    assert loads[int(y % 1 / 0.72 * 8), int(x * 32)] == float(named["load_down"]) > 0.5
    boxes = [text.get_window_extent() for text in axes.texts if "leaf" in text.get_text()]
    assert len(boxes) > 8 and all(box.count_overlaps(boxes) == 1 for box in boxes)


def test_the_cdf_of_completion_times_counts_unfinished_flows_as_slower_than_all():
    result = api.run(api.load_scenario("incast", {"time_limit": "200us"}))
    _, rows = plotted(result, "fct-cdf")
    done = np.sort(result.flows["fct_ns"][result.flows["fct_ns"] >= 0])
    assert 0 < len(done) < 15 and [int(row["fct_ns"]) for row in rows] == done.tolist()
    assert float(rows[-1]["share_of_flows"]) == pytest.approx(len(done) / 15)


def test_a_training_runs_page_has_its_time_split_and_no_figure_of_flow_times(tmp_path):
    result = api.run(api.load_scenario("ai-training", {"workload.training.scale": 0.001}))
    result.save(tmp_path / "run.json")
    (section,) = sections_of([tmp_path / "run.json"], names=["slowdown", "fct-cdf"])
    training = result.summary["training"]
    share = training["parts_us"]["tp"] / training["time_us"]
    assert re.search(
        f"Tensor parallel</td><td>[^<]*</td><td>{share:.1%}", page_of([section]).decode()
    )
    assert not section.plots
