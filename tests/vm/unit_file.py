"""What the systemd unit says."""

import configparser

from tests.support import ROOT

UNIT = ROOT / "deploy" / "flowgap-agent@.service"


def service():
    unit = configparser.ConfigParser(interpolation=None)
    unit.read(UNIT)
    return unit["Service"]


def capabilities():
    names = service()["AmbientCapabilities"]
    assert names == service()["CapabilityBoundingSet"]
    return {name.removeprefix("CAP_").lower() for name in names.split()}


def only(granted):
    """setpriv's options that leave a program these capabilities and no others."""
    allowed = ",".join(["-all", *(f"+{name}" for name in sorted(granted))])
    return [f"--{which}={allowed}" for which in ("bounding-set", "inh-caps", "ambient-caps")]
