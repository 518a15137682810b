"""What a status says that the agent is doing to each QP."""

from itertools import pairwise

import pytest

import flowgap as api
from hostagent.binding import FABRIC, HOST
from hostagent.config import ENDED_AFTER, AgentConfig, reconfigure
from native.binding.packet import parse
from native.daemon.report import action_cells, print_activities
from tests.hostagent.agent_support import TIMEOUT, agent_with, data, flow, merged
from tests.hostagent.streams import RESEQUENCES, flagged, from_fabric, stream, to_fabric
from tests.support import MS, US, ack, cnp, drive

UC_SEND_ONLY = 0x24


def said(agent):
    return [(report.activity, report.reason) for report in agent.flows()]


def test_a_striped_qp_shows_each_change_of_port():
    sender, receiver = agent_with(policy="stripe"), agent_with(policy="stripe")
    first, *rest = stream([("write", 100)], mtu=1024)
    sent = to_fabric(drive(sender, [(0, HOST, first), (US, FABRIC, flagged(ack(), RESEQUENCES))]))
    for number, frame in enumerate(rest, start=2):
        now = number * US
        latest = to_fabric(drive(sender, [(now, HOST, frame)], until=now, start=now))
        answers = to_fabric(drive(receiver, from_fabric(latest), until=now, start=now))
        drive(sender, from_fabric(answers), until=now, start=now)
        sent += latest
    ports = [packet.source_port for _, frame in sent if (packet := parse(frame)).qp == 17]
    (report,) = sender.flows()
    changes = sum(port != before for before, port in pairwise(ports))
    assert (report.activity, report.reason) == ("striping", None)
    assert (report.source_port, report.port_changes) == (ports[-1], changes)
    assert action_cells(vars(report)) == [str(ports[-1]), str(changes), "striping"]


@pytest.mark.parametrize(
    ("policy", "reasons"),
    [("drain", ["small_message", "no ACK"]), ("stripe", ["No agent at the far host", "UC or UD"])],
)
def test_each_qp_has_its_own_reason_until_the_policy_changes(policy, reasons):
    agent = agent_with(policy=policy)
    drive(agent, merged(flow([US] * 3), flow([US] * 3, qp=18, opcode=UC_SEND_ONLY)))
    for report, reason in zip(agent.flows(), reasons, strict=True):
        assert report.activity == "standing aside" and reason in report.reason
        cells = [str(49000 + report.qp), "0", f"standing aside: {report.reason}"]
        assert action_cells(vars(report)) == cells
    reconfigure(agent, AgentConfig(policy="off", max_flows=256), MS)
    assert said(agent) == [("watching", None)] * 2


def test_stripe_with_no_far_agent_does_not_claim_to_leave_the_qp_alone(capsys):
    agent = agent_with(policy="stripe")
    drive(agent, flow([US] * 3))
    print_activities(map(vars, agent.flows()))
    shown = action_cells(vars(agent.flows()[0]))[-1] + capsys.readouterr().out
    assert "may pause the QP" in shown and "alone" not in shown


def test_a_new_qp_does_not_displace_one_that_a_status_should_list():
    agent, later = agent_with(policy="off"), ENDED_AFTER - MS
    drive(agent, [(0, HOST, data(0)), (later, HOST, data(0, qp=18))])
    assert [report.qp for report in agent.flows_since(0, 10)[1]] == [17, 18]


def test_drain_shows_its_controllers_state():
    """Every path has a queue, so the flow is contained and moved, and at last left alone."""
    agent, seen = agent_with(policy="drain", repath="port", max_delay=5 * MS), []
    arrivals = [(psn * US, HOST, data(psn, payload=1024)) for psn in range(1500)]
    arrivals += [(at * US, FABRIC, cnp()) for at in range(200, 1500, 50)]
    served = 0
    for now in range(0, 1500 * US, US):
        due = [each for each in arrivals if each[0] == now]
        for _, port, frame in drive(agent, due, until=now, start=now):
            if port == FABRIC:
                served = max(served, now) + (3 * US if now > 150 * US else 0)
                if (packet := parse(frame)).ack_request:
                    arrivals.append((served + 20 * US, FABRIC, ack(packet.psn)))
        seen.append(agent.flows()[0].activity)
    order = ["standing aside", "watching", "containing", "moving", "resting"]
    assert list(dict.fromkeys(seen)) == order


def test_a_policy_that_says_nothing_is_watching_or_pausing():
    agent = agent_with(policy="periodic", period=1024)
    drive(agent, flow([US] * 3, payload=1024), until=TIMEOUT / 2)
    assert said(agent) == [("pausing", None)]
    drive(agent, [], start=TIMEOUT)
    assert said(agent) == [("watching", None)]


@pytest.mark.tool("cc")
def test_a_plugin_in_c_can_say_what_it_does(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    (tmp_path / "frank.c").write_text("""#include <flowgap/plugin.h>
    static void departs(fg_agent *agent, fg_flow *flow, fg_packet *packet, fg_time now)
    {
        if (packet->headers.qp == 17)
            flow->activity = "counting";
        else
            fg_stand_aside(agent, flow, 0);
    }
    FG_ALGORITHM(frank) = {.name = "frank", .policy = &(const fg_policy){.departs = departs},
        .counters = {{"others", FG_INTEGER, FG_STOOD_ASIDE, "It is another QP."}}};
    """)
    api.load_plugin(tmp_path / "frank.c")
    agent = agent_with(policy="frank")
    drive(agent, merged(flow([US]), flow([US], qp=18)))
    assert said(agent) == [("counting", None), ("standing aside", "It is another QP.")]
    assert agent.algorithm_counters() == {"others": 2}


def test_so_can_one_in_python():
    class Open(api.Policy):
        others = api.Counter("It is another QP.", stood_aside=True)

        def cuts_before(self, flow, packet, gap):
            flow.activity = "counting" if flow.qp == 17 else "It is another QP."
            return False

    agent = agent_with(policy="open")
    drive(agent, merged(flow([US]), flow([US], qp=18), flow([], qp=19)))
    aside = "standing aside", "It is another QP."
    assert said(agent) == [("counting", None), aside, ("watching", None)]


def test_ended_qps_take_no_room_from_active_ones():
    agent = agent_with(policy="off")
    drive(agent, [(qp * MS, HOST, data(0, qp)) for qp in range(10, 20)])

    def since(time, limit):
        count, reports = agent.flows_since(time, limit)
        return count, [report.qp for report in reports]

    assert since(17 * MS, 100) == (3, [17, 18, 19])
    assert since(17 * MS, 2) == (3, [17, 18])
    assert since(17 * MS, 0) == (3, [])
    assert since(20 * MS, 100) == (0, [])
