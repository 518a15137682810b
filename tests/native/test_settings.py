"""Units, settings and files as users write them."""

import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hostagent.config import AgentConfig
from native.base.errors import BadInput
from native.base.files import read_text, write_atomically
from native.base.settings import read_toml, validate
from native.base.units import DURATION, RATE, SIZE


@pytest.mark.parametrize(
    ("dimension", "text", "value"),
    [
        (DURATION, "16us", 16_000),
        (DURATION, " 16 µs ", 16_000),
        (DURATION, "0.001ms", 1000),
        (DURATION, "1e-3s", 10**6),
        (DURATION, "0", 0),
        (RATE, "100Gbps", 10**11),
        (RATE, "2.5 Gb/s", 25 * 10**8),
        (RATE, "100mbit", 10**8),
        (SIZE, "64KiB", 65_536),
        (SIZE, "64KB", 64_000),
    ],
)
def test_quantities(dimension, text, value):
    assert dimension.parse(text) == value


@pytest.mark.parametrize(
    ("dimension", "text", "cause"),
    [
        (DURATION, "16", "a number and a unit"),
        (DURATION, "-1us", "a number and a unit"),
        (DURATION, "1,5ms", "a number and a unit"),
        (DURATION, "0.1ns", "under the minimum"),
        (DURATION, "1e99s", "over the limit"),
        (RATE, "100GBps", "units: bps"),
        (SIZE, "64Kb", "units: B"),
    ],
)
def test_bad_quantities(dimension, text, cause):
    with pytest.raises(BadInput, match=cause):
        dimension.parse(text)


@given(st.sampled_from([DURATION, RATE, SIZE]), st.integers(0, 10**14))
def test_quantities_are_written_exactly(dimension, value):
    assert dimension.parse(dimension.format(value)) == value


def test_settings_read_back_what_they_dump():
    config = AgentConfig(timeout=1500, max_held=3 * 2**20, threshold=7)
    assert validate(AgentConfig, config.model_dump(mode="json"), "a.toml") == config


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"timout": "1us"}, "a.toml: unknown key 'timout'; did you mean 'timeout'"),
        ({"timeout": 16}, "a.toml: timeout: '16' is not a duration"),
        ({"timeout": "0us"}, "a.toml: timeout: must be more than 0, not '0us'"),
        ({"max_held": "1KiB"}, "a.toml: max_held: must be at least 16KiB, not '1KiB'"),
        ({"plb": {"suspension": "2h"}}, "a.toml: plb.suspension: must be at most 3600s, not '2h'"),
        ({"max_flows": 10**9}, "a.toml: max_flows: must be at most 4,194,304"),
        ({"drain": 3}, "a.toml: drain: must be a table of keys"),
        ({"priority_map": {"x": 3}}, "a.toml: priority_map.x: must be a whole number, not 'x'"),
        ({"policy": "H2FT"}, "a.toml: policy: .*did you mean 'hf2t'"),
    ],
)
def test_bad_settings_name_the_file_the_field_and_the_remedy(table, message):
    with pytest.raises(BadInput, match=message):
        validate(AgentConfig, table, "a.toml")


def test_toml_as_windows_saves_it(tmp_path):
    (tmp_path / "a.toml").write_bytes(b'\xef\xbb\xbf[agent]\r\n\ttimeout = "16us"')
    assert read_toml(tmp_path / "a.toml") == {"agent": {"timeout": "16us"}}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("a = 1".encode("utf-16"), "save it as UTF-8"),
        (b"\ntimeout = 16us", "line 2.*need quotes"),
        ("a = 1\nb\xa0= 2".encode(), "line 2.*Retype the no-break space"),
        ("a = \u201c16us\u201d".encode(), "Retype the left double quotation mark"),
        (b"```toml\na = 1\n```", "Remove the ``` lines"),
        (b"a = " + b"[" * 100_000, "nested"),
        (b"a = " + b"1" * 5000, "not valid TOML.*5000 digits"),
    ],
    ids=["utf-16", "unquoted", "no-break", "curly", "fence", "deep", "long"],
)
def test_bad_toml(tmp_path, content, cause):
    (tmp_path / "a.toml").write_bytes(content)
    with pytest.raises(BadInput, match=cause):
        read_toml(tmp_path / "a.toml")


def test_an_interrupted_write_leaves_the_old_file_alone(tmp_path):
    result = tmp_path / "result"
    result.write_text("old")
    with pytest.raises(KeyboardInterrupt), write_atomically(result) as file:
        file.write(b"new")
        raise KeyboardInterrupt
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_no_output_replaces_its_input_under_any_name(tmp_path):
    source = tmp_path / "source"
    source.write_text("kept")
    (tmp_path / "soft").symlink_to(source)
    os.link(source, tmp_path / "hard")
    read_text(source, 100)
    for name in "source", "soft", "hard":
        with (
            pytest.raises(BadInput, match="also an input"),
            write_atomically(tmp_path / name),
        ):
            pass
