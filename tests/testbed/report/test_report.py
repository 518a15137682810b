"""`flowgap report`."""

import base64
import json
from dataclasses import replace
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest

import flowgap as api
from native.base.errors import BadInput
from testbed.report.figures import NAMES
from testbed.report.page import page_of
from testbed.report.sections import sections_of
from testbed.report.style import paper_style
from testbed.study.batch import Batch
from testbed.study.sweep import load_sweep
from tests.studies import tiny
from tests.support import FIXTURES, flowgap_json

pytestmark = pytest.mark.slow

NAME = r"<b>A & B</b> $\cost$"


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text, self.links = set(), "", []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    path = tiny(tmp_path_factory.mktemp("scenario"))
    return api.run(api.load_scenario(path, {"policy": "periodic"}), traces=True)


def test_a_sweep_becomes_one_page_on_which_names_stay_text(tmp_path):
    sweep = load_sweep(str(tiny(tmp_path)))
    sweep.vary("timeout", ["32us", "64us"])
    sweep.vary("name", [NAME])
    sweep.run(Batch(2, folder=tmp_path / "out")).save(tmp_path / "out")
    written = flowgap_json("report", "out", "--figures", "figures", cwd=tmp_path)

    names = [name for name in NAMES if name not in ("pauses", "reordering")]
    assert written["figures"] == [f"figures/{name}.pdf" for name in names]
    assert all((tmp_path / at).read_bytes().startswith(b"%PDF") for at in written["figures"])
    assert written["data"] == ["figures/table.md", *(f"figures/{name}.csv" for name in names)]
    page = Page((tmp_path / "report.html").read_text())
    assert "There is no figure pauses" in page.text
    assert NAME in page.text and not page.tags & {"b", "script", "link"}
    prefix = "data:image/svg+xml;base64,"
    assert len(page.links) == len(names) and all(link.startswith(prefix) for link in page.links)
    slowdown = ElementTree.fromstring(base64.b64decode(page.links[1].removeprefix(prefix)))
    assert NAME in "".join(slowdown.itertext())


def test_the_load_plot_adds_up_to_the_bytes_sent(result):
    bands = [band.get_data() for band in api.plot({"run": result}, "load").axes[0].patches]
    bits = [((at.values - at.baseline) * np.diff(at.edges)).sum() for at in bands]
    assert bits == pytest.approx([8 * path["bytes"] for path in result.summary["paths"]])


def test_the_slowdown_plot_shows_each_size_and_owns_up_to_unfinished_flows(result):
    flows = result.flows.copy()
    flows["fct_ns"][flows["size_bytes"] == 600_000] = -1
    figure = api.plot({"run": replace(result, flows=flows)}, "slowdown")
    done = np.sort(flows[flows["fct_ns"] >= 0], order="size_bytes")
    sizes, means = figure.axes[0].lines[0].get_data()
    assert list(sizes) == [5_000, 1_200_000] and list(means) == list(api.slowdowns(done))
    assert figure.legends[0].get_texts()[0].get_text() == "run (2 unfinished)"


def test_a_result_of_the_first_format_is_reported():
    with paper_style():
        page = Page(page_of(sections_of([FIXTURES / "result_format_1.json.gz"])).decode())
    assert "Mean FCT" in page.text and page.links


def test_a_damaged_result_gets_one_message(result, tmp_path):
    path = tmp_path / "result.json"
    result.save(path)
    document = json.loads(path.read_text())
    del document["traces"]["load"]["time_ns"]
    path.write_text(json.dumps(document))
    with pytest.raises(BadInput, match=r"result\.json: is damaged"):
        sections_of([path])
