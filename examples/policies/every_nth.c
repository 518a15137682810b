/* flowgap run collision --plugin every_nth.c --policy every_nth --set agent.every_nth.packets=500
 */
#define FG_PLUGIN_VERSION 1
#include <flowgap/plugin.h>

enum {
    PACKETS
};
enum {
    CUTS
};

static bool cuts_before(fg_agent *agent, fg_flow *flow, const fg_packet *packet, fg_time gap)
{
    (void)packet;
    uint64_t *count = FG_STATE(uint64_t, flow);
    bool natural = gap > agent->settings.timeout; /* the NIC itself has left a flowlet gap */
    bool cut = !natural && ++*count >= FG_PARAMETER(agent, PACKETS);
    if (natural || cut)
        *count = 0;
    FG_COUNTER(agent, CUTS) += cut;
    return cut;
}

FG_ALGORITHM(every_nth) = {
    .name = "every_nth",
    .about = "Opens a gap when a flowlet reaches a fixed number of packets.",
    .parameters = {[PACKETS] = {"packets", FG_INTEGER, 4000, 1, 1e9,
                                "The number of packets in a flowlet."}},
    .counters = {[CUTS] = {"cuts", FG_INTEGER, FG_TOTAL, "Pauses that the policy requested."}},
    .policy = &(const fg_policy){.cuts_before = cuts_before},
};
