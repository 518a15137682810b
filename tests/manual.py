"""Runs a page's blocks in order, as a reader would paste them into an empty folder."""

import os
import re
import shlex
import subprocess
import sys

from tests.support import COMMAND, ROOT

GUIDES = ROOT / "docs" / "guides"
PAGES = [ROOT / "README.md", ROOT / "docs" / "quickstart.md", *sorted(GUIDES.glob("*.md"))]

# Blocks whose flowgap commands are only parsed, by how they begin, and what else checks them.
NOT_RUN = {
    "make demo": "it would run these tests; .ci/run uses the Makefile",
    "python3 -m venv": "it installs; so does .ci/packages",
    "sudo ln -sf": "it changes the machine; the `flowgap` on the test's path stands for the link",
    "sudo deploy/softroce.sh": "it loads a kernel module; .ci/run has shellcheck read it",
    "sudo flowgap vm": "each command boots two guests; tests/vm runs such commands",
    "sudo flowgap demo --guests": "it boots four guests; tests/vm/test_demo.py runs it",
    "NCCL_IB_QPS_PER_CONNECTION=": "it needs GPUs; tests/vm pins a program that loads verbs so",
    "mpirun -x LD_PRELOAD": "it needs a cluster; tests/vm preloads the library in the same way",
    "ssh 192.0.2.2 ib_write_bw": "it needs hardware NICs; tests/vm pins perftest on Soft-RoCE",
    "cd vagrant": "it needs a hypervisor; tests/vm validates the Vagrantfile",
}

SMALL_FLOWS = "--set 'workload.flows[*].size=1MB'"
SHORTER = {
    r"^flowgap (compare|tune) collision": rf"\g<0> --seeds 2 {SMALL_FLOWS}",
    r"^flowgap run collision(?= --plugin patient)": rf"\g<0> {SMALL_FLOWS}",
    r"^flowgap tune cluster.toml": r"\g<0> --seeds 2 --policy off,pin --mode ecmp --qps 1",
    r"^flowgap report cluster.json.gz": r"\g<0> --plot fabric",
    r"^flowgap sweep collision": rf"\g<0> --seeds 1 {SMALL_FLOWS}",
    r"^flowgap sweep examples/rivals.toml": (
        r"\g<0> --vary scenario=reference --seeds 1 --set workload.duration=20us"
    ),
    r"^flowgap sweep incast": r"\g<0> --seeds 1",
    r"^flowgap report (collision|paper-sweep)(?= --figures)": r"\g<0> --plot load --plot sweep",
    r"--count 20$": "--count 2 --seeds 1",
    r"^seeds = 5": "seeds = 1",
    r'duration = "2ms"': 'duration = "50us"',
    r"duration=1ms": "duration=50us",
    r"duration=2ms": "duration=200us",
    r"\[0.3, 0.4, 0.5, 0.6\]": "[0.6]",
    r"-b 8M -e 32M": "-b 1M -e 2M",
    r"^sleep 3 +# until the server listens$": "",  # AWAITED waits for it
    r"up.pcap --duration 10s": "up.pcap --duration 3s",
    r"up slow-paths": r"\g<0> --set 'topology.links=[]'",
    r"-u 22 -n 40": "-u 22 -n 5",
    r"incast --live": r"\g<0> --set workload.size=20KB",
}

# A reader waits for a daemon, server or capture to say that it is ready, however slow the machine.
LISTENER = r"^((?:flowgap (?:agent|switch|capture)|.*flowgap perf .* --server) .*?) &(?: +#.*)?$"
AWAITED = r"""log=$(mktemp job.XXXX)
{ \1; } 2>$log &
set +x
until grep -Eq 'ready on|Waiting for|Capturing' $log; do kill -0 $!; sleep 0.2; done
set -x"""

# The page gets a network with no way out, labs of its own, and processes that end with it.
SANDBOX = ["unshare", "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
HOME = "/run/reader"
SET_UP = f"""
    mount -t tmpfs tmpfs /run
    mount -t sysfs sysfs /sys
    ip link set lo up
    mkdir {HOME}
    mount --bind . {HOME}
    cd {HOME}
"""
# The checkout and Python may be in root's home, so this user can read everything.
AS_NOBODY = (
    "setpriv --reuid=65534 --regid=65534 --clear-groups "
    "--inh-caps=+dac_read_search --ambient-caps=+dac_read_search"
)
PROGRAMS = {
    "flowgap": COMMAND,
    "python": [sys.executable],
    "dask": [sys.executable, "-m", "dask"],
    "pytest": [sys.executable, "-m", "pytest"],
}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def steps(page):
    """The shell's blocks that can run here, and then a command for each of Python's."""
    found = [block for block in blocks(page, "sh") if not block.startswith(tuple(NOT_RUN))]
    for code in blocks(page, "python"):
        if "def test_" in code:
            make_capture = blocks(GUIDES / "captures.md", "sh")[0] if ".pcap" in code else ""
            found += [f"{make_capture}cat > test_mine.py <<'END'\n{code}END\npytest -q\n"]
        else:
            found += [f"python - <<'END'\n{code}END\n"]
    return found


def run_steps(chosen, folder, as_root, before=""):
    """Fails at the first command that does, and returns all that they printed."""
    script = "".join(chosen)
    for pattern, replacement in (SHORTER | {"^sudo ": "", LISTENER: AWAITED}).items():
        script = re.sub(pattern, replacement, script, flags=re.MULTILINE)
    programs, work = folder / "bin", folder / "work"
    programs.mkdir()
    work.mkdir()
    work.chmod(0o777)
    for name, words in PROGRAMS.items():
        (programs / name).write_text(f'#!/bin/sh\nexec {shlex.join(words)} "$@"\n')
        (programs / name).chmod(0o755)
    environment = os.environ | {
        "PATH": f"{programs}:{os.environ['PATH']}",
        "PYTHONPATH": str(ROOT),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "TMPDIR": HOME,
    }
    if not as_root:
        environment |= dict.fromkeys(["HOME", "XDG_CACHE_HOME", "MPLCONFIGDIR"], HOME)
    reader = f"{'' if as_root else AS_NOBODY} bash -euxo pipefail -c {shlex.quote(script)}"
    done = subprocess.run(
        ["timeout", "--signal=KILL", "250", *SANDBOX, "sh", "-ec", f"{SET_UP}\n{before}\n{reader}"],
        cwd=work,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    printed = done.stdout + "".join(log.read_text() for log in work.glob("job.*"))
    assert done.returncode == 0 and "Traceback" not in printed, printed
    return printed
