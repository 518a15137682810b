"""What is on record about each lab, in a folder that only its owner can read.

Each resource is recorded before it is made, so that a crash leaves nothing that cannot be found.
Daemons have no PID until they run, but they start in a namespace that is on record.
"""

import json
import os
import re
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

import psutil

from native.base.errors import BadInput, RunFailed, suggestion
from native.base.files import write_atomically
from testbed.topology.names import Names
from testbed.topology.network import agent_name

LABS = Path("/run/flowgap-labs")

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,31}")


def identify(pid: int) -> str:
    """Identifies a process as PID@START, so that a reused PID is not mistaken for it.

    START counts from boot, and so does not change when the clock is set.
    """
    try:
        return f"{pid}@{psutil.Process(pid).create_time() - psutil.boot_time():.2f}"
    except psutil.NoSuchProcess:
        return f"{pid}@gone"


def pid_of(identity: str) -> int:
    return int(identity.partition("@")[0])


def find_process(identity: str) -> psutil.Process | None:
    """None if it has ended, even if another process now has its number."""
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid_of(identity))
        if identify(process.pid) == identity and process.status() != psutil.STATUS_ZOMBIE:
            return process
    return None


def process_fault(identity: str, log: Path, cause: str) -> str | None:
    """Why a daemon or a guest cannot work, or None if it can.

    `cause` is a pattern for the words in its log that say why it ended.
    """
    with suppress(psutil.NoSuchProcess):
        if process := find_process(identity):
            if process.status() == psutil.STATUS_STOPPED:
                return f"is stopped (resume it with `kill -CONT {process.pid}`)"
            return None
    with suppress(FileNotFoundError):  # the whole lab may have gone
        if causes := re.findall(cause, log.read_text(errors="replace")):
            return f"has died ({causes[-1].strip()})"
    return "has died"


@dataclass
class Record:
    name: str
    owner: str  # the process that made the lab
    token: str  # tells it from earlier and later labs of the same name
    kept: bool = False  # it started, and now outlives its owner
    scenario: str = ""
    hosts: dict[str, dict[str, str]] = field(default_factory=dict)  # with addresses and leaf
    switches: dict[str, list[str]] = field(default_factory=dict)  # with each port's neighbour
    published: dict[str, int] = field(default_factory=dict)  # nodes, with their namespaces' cookies
    daemons: dict[str, str] = field(default_factory=dict)  # nodes, with their processes
    without_agent: list[str] = field(default_factory=list)  # hosts whose daemons stay off
    guests: dict[str, str] = field(default_factory=dict)  # hosts, with their QEMU processes
    guest_folder: str = ""  # where guests can write

    @property
    def directory(self) -> Path:
        return LABS / self.name

    @property
    def hosts_file(self) -> Path:
        return self.directory / "hosts"

    @property
    def names(self) -> Names:
        return Names(self.hosts, [*self.switches, *map(agent_name, self.hosts)])

    def namespace_name(self, node: str) -> str:
        return f"flowgap.{self.name}.{node}"

    def holder(self) -> psutil.Process | None:
        """The command that is still starting or using the lab, and will remove it."""
        return None if self.kept else find_process(self.owner)

    def save(self) -> None:
        with write_atomically(self.directory / "lab.json") as file:
            file.write(json.dumps(asdict(self)).encode())

    def claim(self) -> None:
        """Takes the name. The folder appears with its record in it, or not at all."""
        LABS.mkdir(mode=0o700, exist_ok=True)
        draft = draft_folder(self.token)
        draft.mkdir(mode=0o700)
        (draft / "lab.json").write_text(json.dumps(asdict(self)))
        try:
            draft.rename(self.directory)
        except OSError:
            raise BadInput(
                f"there is a lab called '{self.name}' already; give this one another name with "
                f"--name, or remove that one with `flowgap down --name {self.name}`"
            ) from None


def draft_folder(token: str) -> Path:
    return LABS / f".{token}"


def check_name(name: str) -> str:
    if not _NAME.fullmatch(name):
        raise BadInput(f"'{name}' cannot name a lab; give --name up to 32 letters, digits, - and _")
    return name


def name_for(scenario: str) -> str:
    """A valid name for a lab, made from a scenario's name, which may be any text."""
    return re.sub(r"[^A-Za-z0-9_]+", "-", scenario).strip("-_")[:32] or "lab"


def require_root() -> None:
    if os.geteuid() != 0:
        raise RunFailed(
            "labs need root; run this with sudo, or use `flowgap run`, which needs none"
        )


def read_record(name: str) -> Record | None:
    try:
        return Record(**json.loads((LABS / name / "lab.json").read_text()))
    except FileNotFoundError:
        return None


def all_records() -> list[Record]:
    found = (read_record(folder.name) for folder in sorted(LABS.glob("[!.]*")))
    return [record for record in found if record]


def standing_records() -> list[Record]:
    """All but the labs that a running command has for itself."""
    return [record for record in all_records() if not record.holder()]


def choose_record(name: str | None) -> Record:
    """The named lab, or else the only one."""
    require_root()
    if name is not None and (record := read_record(check_name(name))):
        return record
    records = standing_records()
    names = [record.name for record in records]
    if not records:
        missing = "no lab is up" if name is None else f"there is no lab called '{name}'"
        raise BadInput(f"{missing}; start one with `flowgap up`")
    if name is not None:
        raise BadInput(f"there is no lab called '{name}'; {suggestion(name, names)}")
    if len(records) > 1:
        raise BadInput(f"several labs are up; choose one with --name: {', '.join(names)}")
    return records[0]
