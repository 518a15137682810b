/* Stands in for a node's operations, and records the flow's packets as they come and go. What a
 * node did with one shows in its counters, so those are read before and after each call. */
#include "testbed/explain/core/recorder.h"

#include <stdlib.h>

#include "hostagent/core/policy.h"
#include "native/drivers/driver.h"
#include "softswitch/core/state.h"

static const char *const DROP_REASONS[FG_DROP_REASONS] = {
    [FG_DROP_QUEUE_FULL] = "the buffer is full",
    [FG_DROP_NO_ROUTE] = "there is no route",
    [FG_DROP_LINK_DOWN] = "the link is down",
    [FG_DROP_FILTERED] = "it comes after a lost packet",
    [FG_DROP_PFC_WATCHDOG] = "the PFC watchdog has found a storm",
};

static bool is_nic(const fg_recorder *recorder)
{
    return recorder->role == FG_ROLE_REQUESTER || recorder->role == FG_ROLE_RESPONDER;
}

fg_recorded *fg_recorder_add(fg_recorder *recorder, fg_recorded record)
{
    fg_recording *recording = recorder->recording;
    if (recorder->now > __atomic_load_n(&recording->over_at, __ATOMIC_RELAXED))
        return NULL;
    uint64_t index = __atomic_fetch_add(&recording->record_count, 1, __ATOMIC_RELAXED);
    if (index >= recording->record_room)
        return NULL;
    record.time = recorder->now;
    record.node = recorder->number;
    recording->records[index] = record;
    return &recording->records[index];
}

static void write_note(fg_journal *journal, const char *text)
{
    fg_recorder *recorder = FG_CONTAINER(journal, fg_recorder, journal);
    fg_recording *recording = recorder->recording;
    if (recorder->now > __atomic_load_n(&recording->over_at, __ATOMIC_RELAXED))
        return;
    uint64_t index = __atomic_fetch_add(&recording->note_count, 1, __ATOMIC_RELAXED);
    if (index >= recording->note_room)
        return;
    size_t start = index * FG_MAX_NOTE_BYTES, length = strnlen(text, FG_MAX_NOTE_BYTES - 1);
    memcpy(recording->text + start, text, length);
    fg_recorder_add(
        recorder,
        (fg_recorded){.type = FG_RECORDED_NOTE, .value = (int64_t)start, .other = (int64_t)length});
}

/* The connection may also carry a second flow, whose requests go the other way. */
static bool is_of_flow(const fg_node *node, const fg_packet *packet)
{
    const fg_headers *headers = &packet->headers;
    return fg_journal_has_packet(node, packet) &&
           (headers->kind == FG_KIND_CNP ||
            headers->response == fg_address_equal(&headers->dst, &node->journal->hosts[0]));
}

static fg_recorded *add_packet(fg_recorder *recorder, enum fg_recorded_type type, unsigned port,
                               const fg_packet *packet)
{
    const fg_headers *headers = &packet->headers;
    bool data = headers->kind == FG_KIND_DATA;
    bool payload = data && headers->opcode != FG_OP_READ_REQUEST;
    bool pausable = headers->dscp >> 3 == recorder->recording->priority;
    return fg_recorder_add(
        recorder,
        (fg_recorded){
            .type = type,
            .packet = (uint32_t)((uintptr_t)packet / (sizeof *packet + FG_HEADER_ROOM)),
            .psn = headers->psn,
            .port = (uint16_t)port,
            .source_port = headers->source_port,
            .flags = data * FG_IS_DATA | payload * FG_IS_PAYLOAD | pausable * FG_IS_PAUSABLE |
                     (headers->kind == FG_KIND_ACK && fg_is_nak(headers)) * FG_IS_NAK,
        });
}

static void add_pause(fg_recorder *recorder, unsigned port)
{
    fg_time until = recorder->pauses[port].until[recorder->recording->priority];
    fg_recorder_add(
        recorder, (fg_recorded){.type = FG_RECORDED_PAUSE, .port = (uint16_t)port, .value = until});
}

/* How many packets an agent's policy has delayed, or a switch's balancer holds. */
static uint64_t held_count(const fg_recorder *recorder, const fg_node *node)
{
    if (recorder->role == FG_ROLE_AGENT)
        return fg_agent_get_stats(node)->packets_delayed;
    return recorder->role == FG_ROLE_SWITCH ? ((const fg_switch *)node)->balancer_held_packets : 0;
}

static uint64_t accepted_bytes(const fg_recorder *recorder, const fg_node *node)
{
    return is_nic(recorder) ? ((const fg_endpoint *)node)->stats.received_bytes : 0;
}

static uint64_t mark_count(const fg_recorder *recorder, const fg_node *node)
{
    return recorder->role == FG_ROLE_SWITCH ? ((const fg_switch *)node)->stats.ecn_marks : 0;
}

static void receive_own(fg_recorder *recorder, fg_node *node, unsigned port, fg_packet *packet)
{
    for (unsigned each = 0; !recorder->has_seen_flow && each < node->port_count; each++)
        add_pause(recorder, each);
    recorder->has_seen_flow = true;

    uint32_t psn = packet->headers.psn;
    bool cnp = fg_is_cnp(packet), data = packet->headers.kind == FG_KIND_DATA;
    fg_recorded *record = cnp ? NULL : add_packet(recorder, FG_RECORDED_ARRIVAL, port, packet);
    if (is_nic(recorder) && cnp)
        fg_journal_printf(node->journal, "The NIC receives a CNP.");
    if (is_nic(recorder) && record && record->flags & FG_IS_NAK)
        fg_journal_printf(node->journal,
                          "The NIC receives a NAK, because PSN %u has not arrived in order.", psn);

    fg_counters before = node->counters;
    uint64_t held = held_count(recorder, node), accepted = accepted_bytes(recorder, node);
    recorder->own_ops->receive(node, port, packet, recorder->now);
    if (!record)
        return;
    record->value = (int64_t)(accepted_bytes(recorder, node) - accepted);
    record->flags |= (held_count(recorder, node) > held) * FG_IS_HELD;
    for (unsigned reason = 0; reason < FG_DROP_REASONS; reason++)
        if (node->counters.drops[reason] > before.drops[reason] && DROP_REASONS[reason])
            fg_journal_printf(node->journal, "The packet %s PSN %u is dropped, because %s.",
                              data ? "with" : "that answers", psn, DROP_REASONS[reason]);
}

static void after_call(fg_recorder *recorder, const fg_node *node)
{
    if (is_nic(recorder))
        fg_recorder_look_at_nic(recorder, (const fg_endpoint *)node);
}

static void receive(fg_node *node, unsigned port, fg_packet *packet, fg_time now)
{
    fg_recorder *recorder = fg_recorder_of(node);
    recorder->now = now;
    if (packet->headers.kind == FG_KIND_PFC) {
        fg_pfc_obey(packet, &node->ports[port], now, &recorder->pauses[port]);
        if (recorder->has_seen_flow)
            add_pause(recorder, port);
    }
    if (is_of_flow(node, packet))
        receive_own(recorder, node, port, packet);
    else
        recorder->own_ops->receive(node, port, packet, now);
    after_call(recorder, node);
}

static void note_activity(fg_recorder *recorder, const fg_node *node, const fg_packet *packet)
{
    const char *activity = fg_agent_activity(node, packet);
    if (!activity || (recorder->activity && !strcmp(activity, recorder->activity)))
        return;
    recorder->activity = activity;
    /* An activity is a word, or else a whole sentence that says why the policy stands aside. */
    const char *stop = strrchr(activity, '.');
    fg_journal_printf(node->journal,
                      stop && !stop[1] ? "The agent leaves the flow alone. %s"
                                       : "The policy's state for this flow is now '%s'.",
                      activity);
}

static fg_packet *transmit(fg_node *node, unsigned port, fg_time now)
{
    fg_recorder *recorder = fg_recorder_of(node);
    recorder->now = now;
    uint64_t held = held_count(recorder, node), marks = mark_count(recorder, node);
    fg_packet *packet = recorder->own_ops->transmit(node, port, now);
    bool own = packet && is_of_flow(node, packet) && !fg_is_cnp(packet);
    fg_recorded *record = own ? add_packet(recorder, FG_RECORDED_DEPARTURE, port, packet) : NULL;
    recorder->leaving = record;
    if (record && record->flags & FG_IS_DATA) {
        record->flags |= (held_count(recorder, node) > held) * FG_IS_HELD;
        if (is_nic(recorder))
            record->flags |= fg_recorder_is_resent(recorder, packet) * FG_IS_RESENT;
        if (recorder->role == FG_ROLE_AGENT && port == FG_AGENT_FABRIC)
            note_activity(recorder, node, packet);
        if (recorder->role == FG_ROLE_AGENT && port == FG_AGENT_HOST)
            record->flags |= ((const fg_agent *)node)->settings.resequence * FG_IS_HELD;
        if (mark_count(recorder, node) > marks)
            fg_journal_printf(
                node->journal,
                "The switch marks PSN %u with ECN, because %.0f KiB are queued for port %u.",
                record->psn, ((const fg_switch *)node)->ports[port].stats.queued_bytes / 1024.0,
                port);
    }
    after_call(recorder, node);
    return packet;
}

static void sent(fg_node *node, unsigned port, fg_time left)
{
    fg_recorder *recorder = fg_recorder_of(node);
    if (recorder->leaving) {
        recorder->leaving->value = left;
        recorder->leaving->other = fg_link_arrival(&node->ports[port], recorder->now);
    }
    if (recorder->own_ops->sent)
        recorder->own_ops->sent(node, port, left);
}

static void advance(fg_node *node, fg_time now)
{
    fg_recorder *recorder = fg_recorder_of(node);
    recorder->now = now;
    recorder->own_ops->advance(node, now);
    after_call(recorder, node);
}

static void link_changed(fg_node *node, unsigned port, fg_time now)
{
    fg_recorder *recorder = fg_recorder_of(node);
    recorder->now = now;
    if (recorder->own_ops->link_changed)
        recorder->own_ops->link_changed(node, port, now);
    after_call(recorder, node);
}

static void destroy(fg_node *node)
{
    fg_recorder *recorder = fg_recorder_of(node);
    recorder->own_ops->destroy(node);
    free(recorder);
}

bool fg_record_at(fg_recording *recording, fg_node *node, uint16_t number, enum fg_node_role role)
{
    fg_recorder *recorder = calloc(1, sizeof *recorder + node->port_count * sizeof(fg_pauses));
    if (!recorder)
        return false;
    recorder->journal = (fg_journal){{recording->hosts[0], recording->hosts[1]},
                                     {recording->qps[0], recording->qps[1]},
                                     write_note};
    recorder->recording = recording;
    recorder->number = number;
    recorder->role = role;
    /* PFC may hold the flow in its NIC before the agent has seen any of it. */
    recorder->has_seen_flow = role == FG_ROLE_AGENT;
    recorder->own_ops = node->ops;
    recorder->ops = *node->ops;
    recorder->ops.receive = receive;
    recorder->ops.transmit = transmit;
    recorder->ops.sent = sent;
    recorder->ops.advance = advance;
    recorder->ops.link_changed = link_changed;
    recorder->ops.destroy = destroy;
    node->ops = &recorder->ops;
    node->journal = &recorder->journal;
    if (is_nic(recorder))
        fg_recorder_join_nic(recorder, (fg_endpoint *)node);
    return true;
}
