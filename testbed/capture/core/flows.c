/* Follows each flow's data packets, and decides why it was silent before each. */
#include "testbed/capture/core/flows.h"

/* A resend after a shorter silence is not put down to the ACK timeout. */
#define MIN_ACK_TIMEOUT FG_MILLISECOND
/* The longest that a NAK or a reordered packet is taken to need, even between software NICs. */
#define MAX_REACTION (10 * FG_MILLISECOND)
/* A silence that suggests another run of a program. */
#define LONG_SILENCE FG_SECOND
/* A jump in PSNs that suggests another starting PSN. */
#define LONG_JUMP 1024

static fg_seen_flow *add_flow(fg_survey *survey, fg_seen_host *sender, const fg_key *key,
                              fg_time now)
{
    fg_seen_flow *flow = fg_table_add(&survey->flows, key, now);
    if (!flow)
        return NULL;
    flow->survey = (fg_flow_survey){
        .src = key->src, .dst = key->dst, .qp = (uint32_t)key->id, .flowlets = 1, .first = now};
    flow->sender = sender;
    sender->survey.flows++;
    fg_host_pair *pair = fg_table_use(&survey->pairs, &(fg_key){key->src, key->dst, 0}, now);
    flow->older = pair->newest;
    return pair->newest = flow;
}

/* Whether a packet begins another connection on the same QP number. No one sign tells that from a
 * resend or from packets that were not captured, so it takes three of four. */
static bool starts_connection(const fg_seen_flow *flow, const fg_sequence *sequence,
                              const fg_record *record)
{
    const fg_headers *headers = &record->headers;
    int32_t ahead = fg_sequence_ahead(sequence, headers->psn);
    if (!sequence->started || ahead == 1)
        return false;
    bool opens_message = !fg_opcode_continues_message(headers->opcode);
    bool long_silence = record->time - flow->entry.used > LONG_SILENCE;
    bool new_port = headers->source_port != flow->survey.source_port && !flow->port_changed;
    if (ahead < -FG_MAX_IN_FLIGHT)
        return true;
    /* A READ request stands for many PSNs, so the jump after it means nothing. */
    int64_t jump = ahead - (int64_t)(sequence->read_length / FG_LEAST_MTU);
    if (jump > FG_MAX_IN_FLIGHT)
        return opens_message || long_silence || new_port;
    bool new_psn = sequence->highest + ahead <= sequence->first || jump > LONG_JUMP;
    return opens_message &&
           new_psn + new_port + long_silence + fg_sequence_is_all_acked(sequence) >= 3;
}

/* Whether a sender that went back to an earlier PSN had been waiting for a timer. */
static bool take_resend(fg_seen_flow *flow, const fg_headers *headers, enum fg_novelty novelty,
                        fg_time now)
{
    fg_time silence = now - flow->entry.used;
    uint8_t nak = flow->pending_nak & FG_SYNDROME_TYPE;
    if (!headers->response)
        flow->pending_nak = 0;
    if (nak == FG_SYNDROME_RNR && !headers->response)
        return true;
    fg_time waited = nak ? fg_min(silence, now - flow->nak_time) : silence;
    if (waited < (nak || novelty == FG_PSN_LATE ? MAX_REACTION : MIN_ACK_TIMEOUT))
        return false;
    if (!headers->response) { /* the timer is the requester's, so it is counted there */
        flow->survey.timeouts++;
        flow->survey.timeout_time += silence;
    }
    return true;
}

/* The flow that asked for a READ response. Middle packets add nothing, and are not looked up. */
static fg_seen_flow *requester_of(fg_survey *survey, const fg_headers *headers)
{
    if (!headers->response || (headers->opcode & FG_OPERATION_MASK) == FG_OP_READ_MIDDLE)
        return NULL;
    fg_seen_flow *requester = fg_survey_answered_flow(survey, headers);
    if (requester && fg_opcode_ends_message(headers->opcode))
        fg_sequence_acknowledge(&requester->requests, headers->psn);
    return requester;
}

/* Whether all of a flow's earlier packets had arrived when it sent this one. A READ response gets
 * no ACK, but its READ may have been asked for only after the response before it. */
static bool nothing_in_flight(const fg_seen_flow *flow, const fg_seen_flow *requester,
                              const fg_headers *headers)
{
    if (!headers->response)
        return fg_sequence_is_all_acked(&flow->requests);
    return requester && requester->last_packet > flow->last_packet &&
           !fg_sequence_ahead(&requester->requests, headers->psn) && !flow->responses.mid_message;
}

static void take_reliable(fg_survey *survey, fg_seen_flow *flow, const fg_record *record)
{
    const fg_headers *headers = &record->headers;
    fg_sequence *sequence = headers->response ? &flow->responses : &flow->requests;
    fg_seen_flow *requester = requester_of(survey, headers);
    enum fg_silence silence = FG_SILENCE_ORDINARY;
    if (starts_connection(flow, sequence, record) ||
        (requester && requester->reconnected && sequence->started)) {
        fg_survey_end_sequence(survey, flow, &flow->requests);
        fg_survey_end_sequence(survey, flow, &flow->responses);
        flow->pending_nak = 0;
        flow->reconnected = !headers->response;
        silence = FG_SILENCE_CONNECTING;
    } else if (nothing_in_flight(flow, requester, headers)) {
        silence = FG_SILENCE_ALL_ACKED;
    }
    if (requester)
        requester->reconnected = false;
    if (sequence->hole_count == FG_MAX_HOLES)
        fg_survey_close_holes(survey, flow, sequence, FG_MAX_HOLES / 2);

    fg_sequence_step step;
    survey->out_of_memory |= !fg_sequence_follow(sequence, record, &step);
    flow->not_only_reads |= !headers->response && step.novelty == FG_PSN_NEW && !sequence->reading;
    flow->survey.acked_early += step.novelty == FG_PSN_NEW && fg_sequence_is_all_acked(sequence);
    flow->survey.retransmissions += step.novelty == FG_PSN_AGAIN;
    flow->survey.out_of_order += step.novelty == FG_PSN_LATE;
    if (step.filled.after_packet)
        fg_survey_count_gap(survey, flow, &step.filled, 0);
    if (step.opened && requester && !requester->not_only_reads)
        step.opened->certain = true;
    if (step.went_back && take_resend(flow, headers, step.novelty, record->time))
        silence = FG_SILENCE_STALL;
    fg_survey_take_gap(survey, flow, record, silence,
                       step.opened && step.opened->certain ? step.opened : NULL);
}

bool fg_survey_take_data(fg_survey *survey, fg_seen_host *sender, const fg_record *record,
                         uint64_t number)
{
    const fg_headers *headers = &record->headers;
    fg_key key = fg_flow_key(headers);
    fg_seen_flow *flow = fg_table_find(&survey->flows, &key);
    if (!flow && !(flow = add_flow(survey, sender, &key, record->time)))
        return false;
    if (fg_opcode_is_reliable(headers->opcode))
        take_reliable(survey, flow, record);
    else
        fg_survey_take_gap(survey, flow, record, FG_SILENCE_ORDINARY, NULL);

    fg_flow_survey *counts = &flow->survey;
    if (counts->data_packets) {
        survey->totals.repeats += headers->psn == flow->last_psn;
        counts->port_changes += headers->source_port != counts->source_port;
    }
    flow->last_psn = headers->psn;
    flow->last_packet = number;
    counts->source_port = headers->source_port;
    counts->first = fg_min(counts->first, record->time);
    counts->last = flow->entry.used = fg_max(flow->entry.used, record->time);
    counts->last_length = record->length;
    counts->data_packets++;
    counts->bytes += record->length;

    survey->totals.ecn_marks += record->ecn_marked;
    uint8_t flags = record->frame[headers->transport + FG_UDP_BYTES + FG_BTH_FLAGS];
    survey->totals.striped_flowlets += (flags & FG_BTH_WANTS_REPORT) != 0;
    return !survey->out_of_memory;
}
