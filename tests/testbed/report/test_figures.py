"""A sweep's figures: panels, colours, filters, marks, scales and data."""

import csv
import io

import numpy as np
import pytest
from matplotlib.collections import LineCollection
from matplotlib.colors import to_hex

import flowgap as api
from testbed.report.figures import NAMES, Figures
from testbed.report.layout import Choices
from testbed.report.sections import sections_of
from testbed.study.batch import Run
from testbed.study.study import Configuration, Study
from tests.studies import tiny
from tests.support import FIXTURES, flowgap

pytestmark = pytest.mark.slow

TIMEOUTS = ["4us", "8us", "16us", "32us"]
SCHEMES = {
    "plain": {"policy": "off", "balancer": "ecmp", "cc": "none"},
    "=cut|<b>": {"policy": "periodic", "balancer": "letflow", "agent.period": "200KB"},
    "spray": {"policy": "off", "balancer": "spray", "recovery": "selective"},
}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    slower = {"at": "30us", "link": ["leaf1", "spine0"], "rate": "25Gbps"}
    changes = {"events": [slower], "switch.buffer": "512KiB"}
    vary = {"timeout": TIMEOUTS}
    return api.sweep(tiny(folder), vary, SCHEMES, changes=changes, seeds=2, output=folder / "out")


def rows_of(plot):
    return list(csv.DictReader(io.StringIO(plot.data.decode())))


def legend(figure):
    (found,) = figure.legends
    return {at.get_text(): to for at, to in zip(found.texts, found.legend_handles, strict=True)}


def made_up(means, axis="variant"):
    scenario = api.load_scenario("reference").resolved()
    runs = {name: [Run(1, {"fct_us.mean": at, "slowdown.p99": 2})] for name, at in means.items()}
    return Study("sweep", "", [Configuration({axis: at}, scenario, runs[at]) for at in runs])


@pytest.mark.parametrize("name", [name for name in NAMES if name != "fabric"])
def test_every_figure_has_every_configuration_and_words_on_its_axes(study, name):
    plot = Figures(study, Choices()).plot(name)
    drawn = {(row["timeout"], row["variant"]) for row in rows_of(plot)}
    names = ["spray"] if name == "reordering" else ["plain", "'=cut|<b>", "spray"]
    assert drawn >= {(timeout, scheme) for timeout in TIMEOUTS for scheme in names}
    assert all(axes.get_xlabel() for axes in plot.figure.axes) and plot.figure.axes[0].get_ylabel()
    if name != "sweep":
        titles = " ".join(axes.get_title().replace("\n", " ") for axes in plot.figure.axes)
        assert all(f"timeout {timeout}" in titles for timeout in TIMEOUTS)


def test_a_scheme_keeps_its_colour_in_every_figure_and_under_a_filter(study):
    only = {"variant": "spray", "switch.timeout": ["8us", "16us"]}
    figures = [api.plot(study, "sweep"), api.plot(study, "queue-cdf", only=only, size="single")]
    assert len({to_hex(legend(at)["spray"].get_color()) for at in figures}) == 1
    assert list(legend(figures[1])) == ["spray"] and figures[1].get_figwidth() < 3.5
    assert {at.get_title() for at in figures[1].axes} == {"timeout 8us", "timeout 16us"}


def test_the_sweeps_data_is_the_studys(study):
    for row in rows_of(Figures(study, Choices(measures=["job_time_us"])).plot("sweep")):
        mean = study[f"{row['timeout']}, {row['variant'].lstrip(chr(39))}"].mean("job_time_us")
        assert (float(row["mean"]), float(row["margin"])) == (mean.mean, mean.margin)


def test_size_bins_have_equal_counts_and_their_flows_mean_and_p99():
    result = api.run(api.load_scenario("reference", {"workload.duration": "100us"}))
    rows = rows_of(Figures({"run": result}, Choices()).plot("slowdown"))
    counts = [int(row["flows"]) for row in rows]
    assert len(rows) == 10 and sum(counts) == len(result.flows) and np.ptp(counts) <= 2
    last = api.slowdowns(np.sort(result.flows, order="size_bytes")[-counts[-1] :])
    assert float(rows[-1]["mean_slowdown"]) == pytest.approx(last.mean())
    assert float(rows[-1]["p99_slowdown"]) == last.max()


def test_a_flows_rate_adds_up_to_its_size(study):
    (result, _) = study.results(study["4us, plain"])
    steps = [at.get_data() for at in api.plot(result, "rates").axes[0].patches]
    sent = [(at.values * np.diff(at.edges)).sum() / 8 for at in steps]
    assert sent == pytest.approx(result.flows["size_bytes"])


def test_events_and_what_was_cut_off_are_marked(study, tmp_path):
    scenario = api.load_scenario(tiny(tmp_path), {"time_limit": "40us"})
    assert "run cut off by its time limit" in legend(
        api.plot(api.run(scenario, traces=True), "load")
    )
    marked = api.plot(study, "timeline", only={"timeout": "4us", "variant": "spray"})
    assert {"a link changes", "trace of packets cut off"} <= legend(marked).keys()
    assert [30_000, 30_000] in [list(line.get_xdata()) for line in marked.axes[0].lines]
    unfinished = api.sweep(scenario, {"policy": ["off", "drain"]}, seeds=1)
    assert "flows unfinished or runs failed" in legend(api.plot(unfinished, "sweep"))


def test_a_sprayed_flow_fills_its_timeline_and_no_lines_hide_it(study):
    plain, _, spray = api.plot(study, "timeline", only={"timeout": "4us"}).axes
    start, end = spray.get_xlim()
    assert end != plain.get_xlim()[1]
    assert end == pytest.approx(spray.dataLim.xmax, abs=0.02 * (end - start))
    assert not any(isinstance(at, LineCollection) for at in spray.collections)


def test_a_log_scale_is_taken_only_where_one_scheme_would_flatten_the_rest():
    assert api.plot(made_up({"a": 10, "b": 30}), "sweep").axes[0].get_xscale() == "linear"
    assert api.plot(made_up({"a": 10, "b": 3000}), "sweep").axes[0].get_xscale() == "log"
    assert api.plot(made_up({"1": 10, "2": 3000}, "x"), "sweep").axes[0].get_yscale() == "log"


@pytest.mark.parametrize("name", ["sweep", "gaps"])
def test_a_log_scale_says_so(study, name):
    source = made_up({"a": 1, "b": 100}) if name == "sweep" else study.only({"timeout": ["4us"]})
    figure = Figures(source, Choices()).plot(name).figure
    named = [at for axes in figure.axes for at in (axes.xaxis, axes.yaxis) if at.get_label_text()]
    logs = [at.get_scale() == "log" for at in named]
    assert [at.get_label_text().endswith("(log)") for at in named] == logs
    assert any(logs)


def test_any_number_of_schemes_is_drawn_and_too_many_panels_are_refused():
    study = made_up({f"scheme {at}": 10 + at for at in range(70)})
    assert len(api.plot(study, "sweep").axes[0].patches) == 70
    for each in study.configurations:
        each.labels["policy"] = "off"
    with pytest.raises(api.BadInput, match=r"140 panels.*--only"):
        api.plot(study, "sweep", lines="policy")


def test_a_figure_that_an_old_result_cannot_give_is_named():
    (section,) = sections_of([FIXTURES / "result_format_1.json.gz"])
    assert [at.name for at in section.plots] == ["slowdown", "fct-cdf", "gaps", "load", "timeline"]
    assert sum("There is no figure" in note for note in section.notes) == len(NAMES) - 6


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--only", "timeout=5us"], "timeout is never '5us'"),
        (["--only", "load=0.5"], "'load' does not vary"),
        (["--plot", "queue"], "did you mean 'queues'"),
        (["--measure", "job_time"], "did you mean 'job_time_us'"),
        (["--size", "half"], "'half' is not known"),
    ],
)
def test_a_bad_choice_is_refused(study, tmp_path, options, message):
    assert message in flowgap("report", study.folder, *options, cwd=tmp_path, expect=2).stderr


def test_a_figure_and_its_size_take_any_letter_case(study):
    assert api.plot(study, "Sweep", size="Single").get_figwidth() == 3.33


def test_one_command_writes_a_sweeps_table_and_figure(tmp_path):
    grid = "--vary", "name=a|b,<c>", "--seeds", 1, "--measure", "job_time_us"
    outputs = "--markdown", "table.md", "--figure", "figure.png"
    flowgap("sweep", tiny(tmp_path), *grid, *outputs, cwd=tmp_path)
    head, rule, first, second, *_ = (tmp_path / "table.md").read_text().splitlines()
    assert (head, rule) == ("| name | Job time |", "| --- | ---: |")
    assert first.startswith(r"| a\|b | ") and second.startswith(r"| \<c\> | ")
    assert (tmp_path / "figure.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_a_sweep_in_which_no_flow_finished_is_drawn():
    cut_short = api.load_scenario("collision", {"time_limit": "1us"})
    study = api.sweep(cut_short, {"timeout": ["16us", "32us"]}, seeds=1)
    for axes in api.plot(study, "sweep", along="timeout").axes:
        assert 0 <= axes.get_ylim()[0] < axes.get_ylim()[1] < 10


@pytest.mark.filterwarnings("error::UserWarning")
def test_queues_that_stayed_empty_are_drawn_without_a_warning():
    lone = {"workload.kind": "incast", "workload.senders": 1, "workload.size": "1KB"}
    figure = api.plot(api.run(api.load_scenario("reference", lone), traces=True), "queue-cdf")
    assert {axes.get_xscale() for axes in figure.axes} == {"log"}
