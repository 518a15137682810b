/* flowgap run incast --plugin aimd.c --cc aimd */
#define FG_PLUGIN_VERSION 1
#include <flowgap/plugin.h>

enum {
    DECREASE
};
enum {
    CUTS
};

typedef struct {
    double window; /* bytes */
    fg_time rtt, next_cut;
} aimd_state;

static void on_start(fg_endpoint *endpoint, fg_congestion *qp, fg_time now)
{
    (void)now;
    aimd_state *state = FG_STATE(aimd_state, qp);
    state->rtt = endpoint->settings.base_rtt;
    qp->window = state->window = endpoint->line_rate / 8e9 * state->rtt + endpoint->settings.mtu;
}

static void on_ack(fg_endpoint *endpoint, fg_congestion *qp, const fg_ack *ack, fg_time now)
{
    (void)now;
    aimd_state *state = FG_STATE(aimd_state, qp);
    state->rtt = ack->rtt ? ack->rtt : state->rtt;
    qp->window = state->window += endpoint->settings.mtu * ack->bytes / state->window;
}

static void on_cnp(fg_endpoint *endpoint, fg_congestion *qp, fg_time now)
{
    aimd_state *state = FG_STATE(aimd_state, qp);
    if (now < state->next_cut)
        return;
    state->next_cut = now + state->rtt;
    state->window *= 1 - FG_PARAMETER(endpoint, DECREASE);
    qp->window = state->window = fmax(state->window, endpoint->settings.mtu);
    FG_COUNTER(endpoint, CUTS)++;
}

FG_ALGORITHM(aimd) = {
    .name = "aimd",
    .about = "A window that grows by a packet each round trip, and is cut by a CNP.",
    .parameters = {[DECREASE] = {"decrease", FG_NUMBER, 0.5, 0, 1,
                                 "The fraction of the window that a CNP removes."}},
    .counters = {[CUTS] = {"cuts", FG_INTEGER, FG_TOTAL, "Cuts of a QP's window."}},
    .congestion_control = &(const fg_congestion_control){.on_start = on_start,
                                                         .on_ack = on_ack,
                                                         .on_cnp = on_cnp},
};
