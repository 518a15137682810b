"""The statistics of a study, and the conclusions that are drawn from them."""

import numpy as np
import pytest

from testbed.study.comparison import explain
from testbed.study.estimates import mean_of, ratio_of, t_quantile
from testbed.study.measures import change_text
from tests.studies import made_up


@pytest.mark.parametrize(
    ("freedom", "tabled"), [(1, 12.706), (2, 4.303), (4, 2.776), (9, 2.262), (120, 1.980)]
)
def test_t_agrees_with_the_tables(freedom, tabled):
    assert t_quantile(freedom) == pytest.approx(tabled, abs=0.001)


def test_intervals_hold_the_truth_19_times_in_20():
    random = np.random.default_rng(1)
    means = ratios = 0
    for _ in range(2000):
        bases = random.normal(100, 10, 3)
        values = 0.7 * bases + random.normal(0, 2, 3)
        mean, ratio = mean_of(bases), ratio_of(values, bases)
        means += mean.low <= 100 <= mean.high
        ratios += ratio.low <= 0.7 <= ratio.high
    assert 1860 < means < 1940 and 1860 < ratios < 1940


def test_pairing_cancels_what_a_seed_does_to_both():
    ratio = ratio_of([5, 50, 500, None], [10, 100, 1000, 7])
    assert (ratio.mean, ratio.margin, ratio.seeds) == (0.5, 0, 3)


def test_too_few_values_give_no_interval_or_no_estimate():
    assert mean_of([4, None]).margin is None
    assert mean_of([None]) is None
    assert ratio_of([1, 2], [0, 0]) is None


@pytest.mark.parametrize("empty", [[0], [0, 0, 0], [None], [0, None]])
def test_one_usable_pair_of_seeds_gives_no_interval(empty):
    assert change_text(ratio_of([26, *empty], [6, *empty])) == "+333%"
    assert ratio_of([26, 9, *empty], [6, 4, *empty]) == ratio_of([26, 9], [6, 4])


def test_a_seed_with_a_zero_on_one_side_counts():
    assert ratio_of([26, 4], [6, 0]).mean == 5
    assert ratio_of([26, 0], [6, 7]).seeds == 2


def test_a_change_is_split_into_throttling_and_balancing():
    off, drain, control = (
        made_up(name, [fct, 2 * fct]) for name, fct in (("off", 100), ("drain", 60), ("c", 90))
    )
    verdict, split = explain(off, drain, control, "fct_us.mean")
    assert "lowers mean FCT by 40.0% ±0.0%, from 150us with the agent off to 90us" in verdict
    assert "changes it by -10.0% ±0.0%, and moving flows by -30.0% ±0.0%" in split


@pytest.mark.parametrize(
    ("times", "verdict"),
    [([60, 120], "helps"), ([150, 300], "does harm"), ([110, 170], "makes no clear difference")],
)
def test_the_verdict_follows_the_interval(times, verdict):
    off, drain = made_up("off", [100, 200]), made_up("drain", times)
    assert explain(off, drain, drain, "fct_us.mean")[0].startswith(f"drain {verdict}: ")


def test_a_policy_that_leaves_flows_unfinished_is_not_called_faster():
    off, drain = made_up("off", [100, 100]), made_up("drain", [10, 10], unfinished=3)
    (line,) = explain(off, drain, off, "fct_us.mean")
    assert "6 with drain" in line and "no conclusion" in line
