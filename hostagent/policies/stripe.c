/* Stripe: give each small flowlet a source port, and let the far agent restore the order.
 *
 * The far agent reports how late each flowlet came. A port that was on time is *credited*: it is
 * used for one more flowlet. A late one loses its credit with a chance of its lateness over the
 * round trip. With no credit a port is drawn at random. So each path keeps the share that it can
 * carry, and the credits come back at the pace that it delivers. They never expire, since in an
 * all-to-all a partner's packets are many round trips apart.
 *
 * A random port may lead to a path that has failed. So after a loss the policy is *wary* for a
 * while, and uses only ports that have lately delivered. So it is after a flowlet that was very
 * late, as on a longer path, since each try of that path holds up all the packets behind it.
 *
 * Where striping would not pay (see `reason_not_to_stripe`), a packet keeps the flow's own port.
 * So do retransmissions, and the packets from which the far agent has to guess where a stream
 * begins (core/stream.h), which therefore stay in order. Every change of port is flagged, since
 * the far agent waits only at a hole that comes before a flagged packet. */
#include "hostagent/core/flow.h"
#include "hostagent/policies/drain.h"

enum {
    FLOWLET = FG_DRAIN_PARAMETER_COUNT,
    WARY_FOR,
};
enum {
    FLOWLETS = FG_DRAIN_COUNTER_COUNT,
    RANDOM_PORTS,
    UNRELIABLE_PACKETS,
    SMALL_MESSAGE_PACKETS,
    NO_PARTNER_PACKETS,
    UNCHECKED_PACKETS,
    INCAST_PACKETS,
    LOSSY_PACKETS,
    SLOW_PATH_PACKETS,
    NO_REASON,
};

enum {
    PORTS = 256,
};

/* These are in round trips. */
#define LATENESS_MEMORY 8   /* for which the greatest lateness is remembered */
#define QUEUE_LATENESS 0.25 /* less is jitter, and no queue that would draw a CNP */
#define VERY_LATE 0.5       /* so late is a longer path, and no passing queue */
#define ONE_LOSS 4          /* go-backs within so many are one event */
#define STEADY_LOSS 128     /* with losses closer than this, asking about holes costs too much */
#define LOSSY_REST 256      /* for which the flows then keep to one path */
#define CHECK_GRACE 8       /* for which a flow is not moved, as the partner check may yet pass */
/* A flow with so much left waits for the partner check, rather than collide meanwhile. That takes
 * one round trip, and so costs it 3% at most. */
#define WORTH_WAITING 32
#define LONGEST_WAIT 1.5
#define STALE_CNPS 2 /* after the wait, in which a CNP still tells of the flow's first port */

/* With lateness of so much of the queueing delay, some path has hardly any queue. */
#define UNEVEN 0.7

/* What is known of the paths to one far agent. */
typedef struct {
    fg_time rtt, base_rtt;
    fg_time lateness, lateness_expires;
    fg_time last_loss, wary_until, lossy_until;
    uint32_t count,
        credit; /* how many ports were ever on time, and how many of the last are unused */
    uint16_t ports[PORTS]; /* a ring of them; it comes last, to keep the rest in few cache lines */
} stripe_paths;

/* A QP's requests, or its responses, which have PSNs of their own. */
typedef struct {
    fg_time last_sent;
    fg_time own_port_until;       /* so that nothing overtakes a retransmission */
    fg_time starts_unknown_until; /* the far agent cannot tell where the next message begins */
    uint32_t first_psn;           /* since the far agent may have forgotten the stream */
    uint32_t last_psn, highest_psn;
    int32_t flowlet_left; /* bytes */
    uint16_t port;        /* of the last new packet; 0 is the flow's own */
    bool first_arrived;
} stripe_stream;

typedef struct {
    fg_drain_state drain;
    fg_time waits_until;      /* for the partner check */
    fg_time last_unable;      /* when it last could not be striped */
    stripe_stream streams[2]; /* by `headers.response` */
} stripe_state;

static fg_time recent_lateness(const stripe_paths *paths, fg_time now)
{
    return now < paths->lateness_expires ? paths->lateness : 0;
}

static void reported(fg_agent *agent, fg_partner *partner, fg_path_report report, fg_time now)
{
    stripe_paths *paths = FG_STATE(stripe_paths, partner);
    if (report.lateness >= recent_lateness(paths, now)) {
        paths->lateness = report.lateness;
        paths->lateness_expires = now + LATENESS_MEMORY * paths->rtt;
    }
    if (report.lateness > fg_random_unit(&agent->random) * (double)paths->rtt)
        return;
    paths->ports[paths->count++ % PORTS] = report.source_port;
    paths->credit += paths->credit < PORTS;
}

static uint16_t next_port(fg_agent *agent, stripe_paths *paths, fg_time now)
{
    if (paths->credit)
        return paths->ports[(paths->count - paths->credit--) % PORTS];
    bool wary =
        now < paths->wary_until || recent_lateness(paths, now) > VERY_LATE * paths->base_rtt;
    if (wary && paths->count)
        return paths->ports[fg_random_below(&agent->random, (uint32_t)fg_min(paths->count, PORTS))];
    FG_COUNTER(agent, RANDOM_PORTS)++;
    return fg_random_source_port(agent);
}

/* READ responses draw no ACKs, so they go by the round trip of the partner check. */
static void update_rtts(stripe_paths *paths, const fg_partner *partner, const fg_flow *flow)
{
    fg_time base_rtt = fg_base_rtt(flow);
    paths->base_rtt = base_rtt ? base_rtt : partner->rtt;
    paths->rtt = fg_max(flow->progress.rtt, paths->base_rtt);
}

static void note_loss(const fg_agent *agent, stripe_paths *paths, fg_time now)
{
    paths->wary_until = now + (fg_time)FG_PARAMETER(agent, WARY_FOR);
    if (now - paths->last_loss < ONE_LOSS * paths->rtt)
        return;
    if (paths->last_loss && now - paths->last_loss < STEADY_LOSS * paths->rtt)
        paths->lossy_until = now + LOSSY_REST * paths->rtt;
    paths->last_loss = now;
}

/* The counter of the reason, or NO_REASON. */
static unsigned reason_not_to_stripe(fg_agent *agent, const fg_flow *flow, fg_partner *partner,
                                     const fg_packet *packet, fg_time now)
{
    const stripe_paths *paths = FG_STATE(stripe_paths, partner);
    if (!partner->resequences)
        return NO_PARTNER_PACKETS;
    bool bulk = FG_STATE(stripe_state, flow)->drain.bulk;
    /* A message of several packets starts the check, so that a large one need not wait for it. */
    bool checked = (bulk || !fg_opcode_ends_message(packet->headers.opcode)) &&
                   fg_check_partner(agent, partner, packet, now);
    if (!bulk)
        return SMALL_MESSAGE_PACKETS;
    if (!checked)
        return partner->overloaded ? INCAST_PACKETS : UNCHECKED_PACKETS;
    if (now < paths->lossy_until)
        return LOSSY_PACKETS;
    /* The paths could differ by more than the far agent may wait. */
    return 2 * paths->rtt > agent->settings.max_delay ? SLOW_PATH_PACKETS : NO_REASON;
}

/* Returns whether the packet is a retransmission. */
static bool follow_psns(fg_agent *agent, fg_flow *flow, stripe_stream *stream, stripe_paths *paths,
                        uint32_t psn, fg_time now)
{
    bool resent = fg_psn_ahead(psn, stream->highest_psn) <= 0;
    if (resent && fg_psn_ahead(psn, stream->last_psn) <= 0) {
        note_loss(agent, paths, now);
        FG_NOTE(agent, flow,
                "The agent tries no new source port for a while, because a packet was lost.");
        /* The flow's own port may be the very one that failed. */
        if (stream->port)
            flow->source_port = next_port(agent, paths, now);
    }
    if (resent)
        stream->own_port_until = now + 2 * paths->rtt;
    else
        stream->highest_psn = psn;
    stream->last_psn = psn;
    return resent;
}

/* Whether the far agent may have to take the next packet that begins a message to be in order. */
static bool starts_are_unknown(const fg_flow *flow, stripe_stream *stream,
                               const fg_headers *headers, fg_time rtt, fg_time now)
{
    stream->first_arrived |=
        flow->progress.rtt && fg_psn_ahead(fg_acks_of(flow)->pairing.acked, stream->first_psn) >= 0;
    if (!fg_is_acknowledged(headers->opcode))
        stream->starts_unknown_until = now + 2 * rtt;
    return !stream->first_arrived || now <= stream->starts_unknown_until;
}

/* Says whether drain is to leave the flow to us, and has a long one wait for the partner check. */
static void await_check(const fg_agent *agent, stripe_state *state, const stripe_paths *paths,
                        unsigned reason, fg_time now)
{
    if (reason == NO_PARTNER_PACKETS || reason == SMALL_MESSAGE_PACKETS)
        state->last_unable = now;
    bool unchecked = reason == UNCHECKED_PACKETS;
    state->drain.striped = reason != NO_PARTNER_PACKETS &&
                           (!unchecked || now - state->last_unable < CHECK_GRACE * paths->base_rtt);
    if (!unchecked || state->waits_until || !paths->base_rtt)
        return;
    const fg_burst *burst = &state->drain.burst;
    double time_left =
        ((double)burst->size - (double)burst->sent) * agent->node.ports[FG_AGENT_FABRIC].byte_time;
    if (time_left > WORTH_WAITING * paths->base_rtt)
        state->waits_until = now + (fg_time)(LONGEST_WAIT * paths->base_rtt);
}

static uint16_t port_of(fg_agent *agent, fg_flow *flow, fg_packet *packet, fg_time now)
{
    const fg_headers *headers = &packet->headers;
    stripe_state *state = FG_STATE(stripe_state, flow);
    stripe_stream *stream = &state->streams[headers->response];
    fg_partner *partner = fg_partner_of(agent, flow, now);
    if (agent->settings.repath == FG_REPATH_NONE || !partner)
        return 0;
    if (!fg_opcode_is_reliable(headers->opcode)) {
        fg_stand_aside(agent, flow, UNRELIABLE_PACKETS);
        return 0;
    }
    stripe_paths *paths = FG_STATE(stripe_paths, partner);
    update_rtts(paths, partner, flow);
    unsigned reason = reason_not_to_stripe(agent, flow, partner, packet, now);
    if (reason == NO_REASON)
        flow->activity = "striping";
    else if (state->drain.controller.state == FG_WATCHING)
        fg_stand_aside(agent, flow, reason);
    else /* drain is acting on the flow, and has said how */
        FG_COUNTER(agent, reason)++;
    await_check(agent, state, paths, reason, now);

    bool forgotten = !stream->last_sent || now - stream->last_sent > agent->time_scale / 2 ||
                     fg_psn_ahead(headers->psn, stream->highest_psn) < -FG_MAX_IN_FLIGHT;
    stream->last_sent = fg_max(now, 1);
    if (forgotten) {
        /* No ACK times a response, so a queue of earlier ones can outlast the time scale. */
        if (headers->response && stream->port)
            fg_roce_set_flags(packet, fg_bth_flags(packet) | FG_BTH_WANTS_REPORT);
        stream->first_psn = stream->last_psn = stream->highest_psn = headers->psn;
        stream->first_arrived = false;
        return stream->port = 0;
    }
    if (follow_psns(agent, flow, stream, paths, headers->psn, now))
        return 0;
    bool guessed = starts_are_unknown(flow, stream, headers, paths->rtt, now) &&
                   !fg_opcode_continues_message(headers->opcode);
    bool changes = stream->port;
    if (reason != NO_REASON || now < stream->own_port_until || guessed) {
        stream->port = 0;
    } else if ((changes = !stream->port || stream->flowlet_left <= 0)) {
        double flowlet = FG_PARAMETER(agent, FLOWLET);
        stream->port = next_port(agent, paths, now);
        stream->flowlet_left = flowlet < INT32_MAX ? (int32_t)flowlet : INT32_MAX;
        FG_COUNTER(agent, FLOWLETS)++;
    }
    if (changes)
        fg_roce_set_flags(packet, fg_bth_flags(packet) | FG_BTH_WANTS_REPORT);
    if (stream->port)
        stream->flowlet_left -= (int32_t)packet->length;
    return stream->port;
}

static fg_time next_departure(const fg_agent *agent, const fg_flow *flow, const fg_packet *packet,
                              fg_time now)
{
    const stripe_state *state = FG_STATE(stripe_state, flow);
    const fg_peer *peer = fg_acks_of(flow)->peer;
    if (now < state->waits_until && peer && !peer->check.passed)
        /* Nothing wakes a flow when the check passes, so it looks again soon. */
        return fg_min(now + fg_base_rtt(flow) / 16 + 1, fg_keep_flowlet(agent, flow, now));
    return fg_drain_next_departure(agent, flow, packet, now);
}

/* Whether some path is free, and the queue is on others that the credits are already leaving. */
static bool paths_are_uneven(const stripe_paths *paths, fg_time now)
{
    fg_time lateness = recent_lateness(paths, now);
    return lateness > QUEUE_LATENESS * paths->base_rtt &&
           lateness > UNEVEN * (paths->rtt - paths->base_rtt);
}

/* A CNP is kept from the NIC if it tells of a queue that striping is ending. That queue is on the
 * port that the flow had before, or on some of its paths. */
static bool absorbs_cnp(const fg_agent *agent, const fg_flow *flow, fg_time now)
{
    const stripe_state *state = FG_STATE(stripe_state, flow);
    const fg_partner *partner = &fg_acks_of(flow)->peer->partner;
    bool stale = state->waits_until && now < state->waits_until + STALE_CNPS * fg_base_rtt(flow);
    bool uneven = state->streams[0].port && paths_are_uneven(FG_STATE(stripe_paths, partner), now);
    return ((stale || uneven) && !partner->overloaded) || fg_drain_absorbs_cnp(agent, flow, now);
}

FG_ALGORITHM(stripe) = {
    .name = "stripe",
    .about = "Spreads each flow over many source ports. The receiver's agent restores the packets' "
             "order.",
    .parameters =
        {
            FG_DRAIN_PARAMETERS,
            [FLOWLET] = {"flowlet", FG_SIZE, 1024, 1, INFINITY,
                         "The bytes sent with one source port, rounded up to whole packets."},
            [WARY_FOR] = {"wary_for", FG_TIME, 10e6, 0, INFINITY,
                          "The time after a packet loss during which no new source port is tried."},
        },
    .counters =
        {
            FG_DRAIN_COUNTERS,
            [FLOWLETS] = {"flowlets", FG_INTEGER, FG_TOTAL,
                          "Flowlets that were given a source port."},
            [RANDOM_PORTS] =
                {"random_ports", FG_INTEGER, FG_TOTAL,
                 "Source ports chosen at random, because no port was known to be fast."},
            [UNRELIABLE_PACKETS] = {"unreliable_packets", FG_INTEGER, FG_STOOD_ASIDE,
                                    "The packets are UC or UD, which are not put back in order."},
            [SMALL_MESSAGE_PACKETS] =
                {"small_message_packets", FG_INTEGER, FG_STOOD_ASIDE,
                 "The QP sends too little at a time (small_message), and would "
                 "only wait for the slowest path."},
            [NO_PARTNER_PACKETS] = {"no_partner_packets", FG_INTEGER, FG_STOOD_ASIDE,
                                    "No agent at the far host has said that it restores the order, "
                                    "so stripe acts as drain, and may pause the QP to move it."},
            [UNCHECKED_PACKETS] = {"unchecked_packets", FG_INTEGER, FG_STOOD_ASIDE,
                                   "Not every source port has been seen to reach the same far "
                                   "agent: the host has two, or a path loses packets."},
            [INCAST_PACKETS] = {"incast_packets", FG_INTEGER, FG_STOOD_ASIDE,
                                "The receiver's own link is the bottleneck, and no other path "
                                "avoids it."},
            [LOSSY_PACKETS] = {"lossy_packets", FG_INTEGER, FG_STOOD_ASIDE,
                               "Packets are lost steadily, and striping would delay the NAKs."},
            [SLOW_PATH_PACKETS] = {"slow_path_packets", FG_INTEGER, FG_STOOD_ASIDE,
                                   "A round trip takes over half of max_delay. Raise that, or "
                                   "leave it unset."},
        },
    .policy =
        &(const fg_policy){
            .reads_acks = true,
            .asks_for_acks = true,
            .shares_link = true,
            .stripes = true,
            .pause_ends = fg_drain_pause_ends,
            .next_departure = next_departure,
            .departs = fg_drain_departs,
            .answered = fg_drain_answered,
            .absorbs_cnp = absorbs_cnp,
            .measured = fg_drain_measured,
            .port_of = port_of,
            .reported = reported,
        },
};
