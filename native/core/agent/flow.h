/* What is noted of every packet of a flow, whether it is queued or takes the short cut. */
#pragma once
#include "core/agent/feedback.h"
#include "flowgap/histogram.h"

/* A paced flow's gaps are much alike. So its histogram is touched, and the scales are worked out,
 * only when a gap falls in another bucket than the last. */
static inline void fg_flow_count_gap(fg_agent *agent, fg_flow *flow, fg_time gap)
{
    uint64_t value = (uint64_t)gap;
    if (FG_UNLIKELY(fg_histogram_bucket_at(value, flow->gap_scale, FG_FLOW_GAP_BITS) !=
                    flow->gap_bucket)) {
        uint64_t alike = flow->packets - 1 - flow->history->gaps_counted;
        flow->history->gaps[flow->gap_bucket] += alike;
        flow->history->gaps_counted += alike;
        value = fg_histogram_clamp(gap);
        flow->gap_bucket = (uint8_t)fg_histogram_bucket(gap, FG_FLOW_GAP_BITS);
        flow->gap_scale = (uint8_t)fg_histogram_scale(value, FG_FLOW_GAP_BITS);
        flow->host_gap_scale = (uint8_t)fg_histogram_scale(value, FG_HOST_GAP_BITS);
    }
    agent->gaps[fg_histogram_bucket_at(value, flow->host_gap_scale, FG_HOST_GAP_BITS)]++;
}

/* So many more gaps have been counted. With enough of them, HF2T's threshold is learned. */
static inline void fg_train(fg_agent *agent, unsigned gaps)
{
    const fg_agent_settings *settings = &agent->settings;
    agent->gap_count += gaps;
    if (!agent->stats.threshold && gaps && agent->gap_count >= settings->training)
        agent->stats.threshold =
            fg_max(1, fg_histogram_percentile(agent->gaps, FG_HOST_GAP_BITS, settings->percentile));
}

static inline void fg_flow_arrives(fg_flow *flow, const fg_packet *packet, fg_time now)
{
    flow->entry.used = now;
    flow->packets++;
    flow->bytes += packet->length;
}

static inline void fg_flow_departs(fg_agent *agent, fg_flow *flow, fg_packet *packet, fg_time now,
                                   bool reads_acks)
{
    if (FG_UNLIKELY(flow->source_port))
        fg_roce_set_source_port(packet, flow->source_port);
    if (reads_acks)
        fg_feedback_departs(agent, flow, packet, now);
    flow->flowlets += now - flow->left > agent->settings.timeout;
}
