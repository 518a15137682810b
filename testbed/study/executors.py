"""A study's runs, and their execution on this machine. `cluster` executes them elsewhere.

An executor yields a job's index and outcome as it ends, and stops the rest when closed. A local run
has a process to itself, so one that crashes or is killed for its memory takes no other with it.
"""

import multiprocessing
import os
import signal
from collections import deque
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any

from native.algorithms.plugins import Portable, load_portable
from native.base.errors import BadInput, RunFailed
from testbed.run.results import Result
from testbed.run.runner import Progress, Watch, digests, own_version, run_virtual, warm_up
from testbed.scenario.scenario import resolve

Outcome = Result | str  # a string says why the run failed
Outcomes = Generator[tuple[int, Outcome], None, None]


@dataclass(frozen=True)
class Job:
    scenario: dict[str, Any]  # resolved
    inputs: dict[str, str]
    version: str
    traces: bool
    findings: bool
    plugins: Sequence[Portable] = ()
    reusable: bool = True  # a saved result of it is sure to be of the same code


def run_job(job: Job, parent: int | None = None) -> Outcome:
    """With `parent`, this process ends soon after that one."""

    def leave_if_orphaned(_: Progress) -> None:
        if parent and os.getppid() != parent:
            os._exit(1)

    try:
        if (own := own_version()) != job.version:
            return f"the worker has flowgap {own}; install {job.version} there"
        for plugin in job.plugins:
            load_portable(plugin)
        scenario = resolve(job.scenario, job.scenario["name"])
        for path, _ in job.inputs.items() - digests(scenario).items():
            return f"{path} has changed or gone; every run needs the same file"
        return run_virtual(
            scenario, Watch(leave_if_orphaned, traces=job.traces, findings=job.findings)
        )
    except (BadInput, RunFailed, OSError) as error:
        return str(error)
    except MemoryError:
        return "out of memory; use fewer --jobs, or a smaller scenario"


def run_locally(jobs: Sequence[Job], processes: int | None) -> Outcomes:
    # Forking imports nothing again, and needs no `__main__` guard in the caller's script.
    context = multiprocessing.get_context("fork")
    processes = processes or len(os.sched_getaffinity(0))
    warm_up()
    waiting = deque(enumerate(jobs))
    running: dict[Any, tuple[int, BaseProcess]] = {}  # by the pipe that brings the outcome
    try:
        while waiting or running:
            while waiting and len(running) < processes:
                index, job = waiting.popleft()
                reader, writer = context.Pipe(duplex=False)
                child = context.Process(target=_serve, args=(job, os.getpid(), reader, writer))
                child.start()
                running[reader] = index, child
                writer.close()
            for ready in wait(running):
                index, process = running.pop(ready)
                yield index, _collect(ready, process)
    finally:
        for pipe, (_, process) in running.items():
            process.kill()
            process.join()
            pipe.close()


def _serve(job: Job, parent: int, reader: Connection, writer: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers Ctrl-C
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    reader.close()
    writer.send(run_job(job, parent))


def _collect(pipe: Any, process: BaseProcess) -> Outcome:
    with pipe:
        try:
            outcome: Outcome | None = pipe.recv()
        except (EOFError, OSError):
            outcome = None
    process.join()
    if outcome is not None:
        return outcome
    code = process.exitcode or 0
    if code == -signal.SIGKILL:
        return "its process was killed, perhaps for lack of memory"
    return f"its process ended with {signal.strsignal(-code) if code < 0 else f'status {code}'}"
