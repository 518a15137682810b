"""The commands of the README, the quick start and the guides work, and show what the pages say."""

import re
import shlex

import pytest

from testbed.lab.guests.kernel import guest_kernel
from testbed.lab.guests.packages import missing_packages
from tests.manual import GUIDES, PAGES, run_steps, steps
from tests.support import ROOT

pytestmark = [pytest.mark.root, pytest.mark.tool("unshare", "setpriv", "ip", "tcpdump")]

GUESTS = GUIDES / "vm.md"
OTHERS = [page for page in PAGES if page != GUESTS]

# What the deployment guide takes a machine to have. It makes eth1 and eth2 itself.
INTERFACES = """
    for n in 3 4 5 6; do ip link add eth$n type veth peer name far$n; done
    ip link add br0 type bridge
"""

NEEDED_EXAMPLES = {"cluster": "examples/cluster/cables.csv", "plugins": "examples"}

SHOWN_TO_A_USER = {
    "plugins": [
        "agent +The agent moves the flow, because",
        "1 passed",
        r"selective +hopper ",
        r"selective +reps ",
    ],
    "quickstart": [r"Paths (.* 0%,){3}", r"Paths .* 33%", r" 174ns .* 0% +1 "],
    "captures": [r"\nhf2t +16us +1 +48 +411us ", r"\ncut.pcap +RoCEv2 "],
    "shaping": ["Flowlets: 1 before, 5 after"],
    "cluster": [
        "ranks: 32 ",
        "1. Slow link: spine2:swp3 ",
        "1. Hash collision",
        "flowgap pin --avoid",
    ],
    "findings": ["1. Slow link: leaf0 → spine1 ", "2. Hash collision on leaf8 → spine2"],
    "lab": ["1 passed, 1 skipped"],
    "paper": [r"Mine's mean FCT over ECMP's: \d"],
}
SHOWN_TO_ROOT = {
    "quickstart": [
        r"(spine\d \d+%,? ){4}.* striping",
        *(rf"\nleaf0 +spine{n} .*iB " for n in range(4)),
    ],
    "shaping": ["1,100 received, 0 lost", "Successful packets: +977"],
    "pinning": ["4 paths found from 198.18.0.1 to 198.18.0.3", "QPS_PER_CONNECTION=4 "],
    "deployment": [r"data_packets \d", "stripe, flowlet timeout 10ms"],
    "lab": ["1,000 frames captured, 0 missed", "of which RoCEv2: [1-9]", "2 passed"],
}


def rootless(page):
    return [step for step in steps(page) if "sudo " not in step]


def each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.stem)


def assert_shown(patterns, printed):
    assert [pattern for pattern in patterns if not re.search(pattern, printed)] == [], printed


@each([page for page in OTHERS if rootless(page)])
def test_as_an_ordinary_user(page, tmp_path):
    needed = NEEDED_EXAMPLES.get(page.stem)
    before = shlex.join(["cp", "-r", str(ROOT / needed), "."]) if needed else ""
    printed = run_steps(rootless(page), tmp_path, as_root=False, before=before)
    assert_shown(SHOWN_TO_A_USER.get(page.stem, []), printed)


@pytest.mark.tool("tcpreplay", "ethtool")
@each([page for page in OTHERS if steps(page) != rootless(page) or page.stem == "README"])
def test_as_root(page, tmp_path):
    """The pages that have `sudo`, and the README, whose `doctor` tries more as root."""
    printed = run_steps(steps(page), tmp_path, as_root=True, before=INTERFACES)
    assert_shown(SHOWN_TO_ROOT.get(page.stem, []), printed)


@pytest.mark.tool("cc")
def test_from_a_verbs_program_to_a_test_on_guests(tmp_path):
    if missing := missing_packages():
        pytest.skip(f"needs {', '.join(missing)}")
    guest_kernel()  # the page has no network to fetch it from
    copy = shlex.join(["cp", str(ROOT / "examples/verbs/write_check.c"), "."])
    printed = run_steps(steps(GUESTS), tmp_path, as_root=True, before=copy)
    shown = ["were written are right", "were read back are right", "Soft-RoCE: h0, h2", "1 passed"]
    assert_shown([*shown, "now has policy stripe", "BW average"], printed)
