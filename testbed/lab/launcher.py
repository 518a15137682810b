"""Starts a lab's daemons by forking, and stays to note how each one ends and to be the controller.

Loading Python's libraries takes most of a daemon's start-up and memory, so they share one load.
The argument is a JSON file of the lab's name, plug-ins, jobs and events. A job is a namespace's
descriptor, the kind of daemon, and the paths of its settings, control socket, journal and log.
Standard output gets the daemons' process numbers, in one line.
"""

import json
import os
import signal
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path
from threading import Thread
from typing import Any

import native.binding.xdp_port  # noqa: F401  (the daemons would each load it)
from hostagent.daemon import AgentDaemon
from native.algorithms.plugins import load_source
from native.base.console import exit_on_error
from native.base.declarations import Source
from native.daemon.config import load_config
from native.daemon.daemon import Daemon
from native.daemon.guardian import JOURNAL_VARIABLE
from native.daemon.service import serve
from softswitch.daemon import SwitchDaemon
from testbed.lab.controller import control, listen
from testbed.lab.namespace import Namespace

_DAEMONS: dict[str, type[Daemon[Any, Any]]] = {"agent": AgentDaemon, "switch": SwitchDaemon}


def _launch(
    name: str,
    plugins: list[dict[str, str]],
    jobs: list[dict[str, Any]],
    events: list[dict[str, Any]],
) -> None:
    with exit_on_error():
        for source in plugins:
            load_source(Source(**source))
    namespaces = [Namespace(job["namespace"]) for job in jobs]
    logs = {}
    for job, namespace in zip(jobs, namespaces, strict=True):
        if not (pid := os.fork()):
            namespace.enter()
            _close(namespaces)
            _become_daemon(job)
            return
        logs[pid] = Path(job["log"])
    Thread(target=control, args=(name, listen(namespaces), events), daemon=True).start()
    _close(namespaces)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # it must outlive the daemons, to reap them
    print(*logs, flush=True)
    while logs:
        pid, status = os.wait()
        log = logs.pop(pid)
        if os.WIFSIGNALED(status):
            with suppress(OSError), log.open("a") as file:
                print(f"error: ended by signal {os.WTERMSIG(status)}", file=file)


def _close(namespaces: list[Namespace]) -> None:
    for namespace in namespaces:
        namespace.close()


def _become_daemon(job: dict[str, Any]) -> None:
    kind = _DAEMONS[job["daemon"]]
    os.setsid()
    os.environ[JOURNAL_VARIABLE] = job["journal"]  # in the lab's folder, so it goes with the lab
    Path("/proc/self/comm").write_text(f"flowgap {kind.name}")  # for ps and top
    with Path(job["log"]).open("a") as file:
        for stream in sys.stdout, sys.stderr:
            os.dup2(file.fileno(), stream.fileno())
    load = partial(load_config, kind.settings, Path(job["config"]), {})
    with exit_on_error():
        serve(
            kind, load, reloadable=True, control=Path(job["control"]), metrics=None, as_json=False
        )


if __name__ == "__main__":
    _launch(**json.loads(Path(sys.argv[1]).read_text()))
