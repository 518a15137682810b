/* PLB (Qureshi et al., SIGCOMM 2022): a new source port after several congested round trips.
 *
 * It makes no pause, so a move with packets in flight may reorder them. The defaults are Linux's.
 */
#include "hostagent/core/flow.h"

enum {
    THRESHOLD,
    IDLE_REHASH_ROUNDS,
    REHASH_ROUNDS,
    SUSPENSION,
    CNP_COVERS
};
enum {
    CONGESTED_ROUNDS,
    IDLE_REHASHES,
    FORCED_REHASHES
};

/* A round ends once all that was in flight at its start has been acknowledged. */
typedef struct {
    fg_time began;
    fg_time covered; /* the part of its time that CNPs stand for */
    int64_t awaited, delivered, marked;
} plb_round;

typedef struct {
    plb_round round;
    uint32_t congested; /* rounds in a row */
    fg_time last_cnp, last_timeout, suspended_until;
} plb_state;

/* A NIC limits the rate of its CNPs, so their count alone would understate the marks. */
static double marked_share(const plb_round *round, fg_time now)
{
    return fmax((double)round->marked / (double)round->delivered,
                (double)round->covered / (double)fg_max(now - round->began, 1));
}

static void answered(fg_agent *agent, fg_flow *flow, const fg_packet *answer, fg_time now)
{
    plb_state *state = FG_STATE(plb_state, flow);
    plb_round *round = &state->round;
    if (fg_is_cnp(answer)) {
        round->marked++;
        round->covered += fg_min((fg_time)FG_PARAMETER(agent, CNP_COVERS), now - state->last_cnp);
        state->last_cnp = now;
        return;
    }
    uint32_t psn = fg_confirmed_psn(&answer->headers);
    int64_t packets = fg_psn_ahead(psn, fg_acks_of(flow)->pairing.acked);
    if (packets <= 0)
        return;
    round->delivered += packets;
    round->marked += fg_bth_flags(answer) & FG_BTH_MARKED ? packets : 0;
    if (round->delivered < round->awaited)
        return;
    bool congested = marked_share(round, now) >= FG_PARAMETER(agent, THRESHOLD);
    FG_COUNTER(agent, CONGESTED_ROUNDS) += congested;
    state->congested = congested ? state->congested + 1 : 0;
    *round = (plb_round){.began = now, .awaited = fg_psn_ahead(fg_acks_of(flow)->last_sent, psn)};
}

/* A timeout may mean a dead path, onto which congestion elsewhere must not push the flow back. */
static void note_timeout(fg_agent *agent, const fg_flow *flow, plb_state *state)
{
    if (fg_acks_of(flow)->timed_out_at <= state->last_timeout)
        return;
    state->last_timeout = fg_acks_of(flow)->timed_out_at;
    double length = FG_PARAMETER(agent, SUSPENSION) * (1 + fg_random_unit(&agent->random));
    state->suspended_until = state->last_timeout + (fg_time)length;
    state->congested = 0;
}

static void departs(fg_agent *agent, fg_flow *flow, fg_packet *packet, fg_time now)
{
    plb_state *state = FG_STATE(plb_state, flow);
    if (!fg_is_acknowledged(packet->headers.opcode))
        return;
    note_timeout(agent, flow, state);
    bool idle = fg_is_drained(flow);
    if (idle) /* a rest is no part of a round */
        state->round.began = now;
    double idle_rounds = FG_PARAMETER(agent, IDLE_REHASH_ROUNDS);
    bool safe = idle && fg_is_tracked(flow, now);
    bool due = state->congested >= FG_PARAMETER(agent, REHASH_ROUNDS) ||
               (safe && idle_rounds && state->congested >= idle_rounds);
    if (!due || now < state->suspended_until)
        return;
    FG_NOTE(agent, flow,
            "The agent moves the flow with %s in flight, after %u congested round trips.",
            safe ? "nothing" : "packets", state->congested);
    state->congested = 0;
    FG_COUNTER(agent, safe ? IDLE_REHASHES : FORCED_REHASHES)++;
    fg_change_port(agent, flow);
}

FG_ALGORITHM(plb) = {
    .name = "plb",
    .about =
        "Changes a flow's source port, without a pause, after several congested round trips (PLB).",
    .parameters =
        {
            [THRESHOLD] =
                {"threshold", FG_NUMBER, 0.5, 0, 1,
                 "The fraction of ECN-marked packets at which a round trip counts as congested."},
            [IDLE_REHASH_ROUNDS] = {"idle_rehash_rounds", FG_INTEGER, 3, 0, 1e6,
                                    "The congested round trips in a row after which a flow with "
                                    "nothing in flight is moved. 0 means never."},
            [REHASH_ROUNDS] = {"rehash_rounds", FG_INTEGER, 12, 1, 1e6,
                               "The congested round trips in a row after which any flow is moved."},
            [SUSPENSION] =
                {"suspension", FG_TIME, 60e9, 0, 3600e9,
                 "After a timeout, a flow is not moved for between one and two times this long."},
            [CNP_COVERS] = {"cnp_covers", FG_TIME, 4e3, 0, 1e9,
                            "One CNP counts as a mark on all packets sent in this time, and on at "
                            "least one. Set it to the NICs' shortest time between CNPs."},
        },
    .counters =
        {
            [CONGESTED_ROUNDS] = {"congested_rounds", FG_INTEGER, FG_TOTAL,
                                  "Round trips that were congested."},
            [IDLE_REHASHES] = {"idle_rehashes", FG_INTEGER, FG_TOTAL,
                               "Moves of a flow with nothing in flight. With repath none they are "
                               "counted but not made."},
            [FORCED_REHASHES] = {"forced_rehashes", FG_INTEGER, FG_TOTAL,
                                 "Moves of a flow with packets in flight. With repath none they "
                                 "are counted but not made."},
        },
    .policy =
        &(const fg_policy){
            .reads_acks = true,
            .asks_for_acks = true,
            .departs = departs,
            .answered = answered,
        },
};
