/* The design is in partners.h. */
#include "core/agent/policy.h"

/* A report's body begins with FG_REPORT and its type. PATHS has the port and the nanoseconds for
 * each entry. A QUERY has the traffic class and the QP, and the PSN in its BTH. */
enum {
    PATHS = 1,
    QUERY = 2,
    HEAD_BYTES = 4,
    ENTRY_BYTES = 6,
    REPORT_BYTES = HEAD_BYTES + FG_REPORT_ENTRIES * ENTRY_BYTES,
    CNP_CLASS = 48 << 2,
};

fg_partner *fg_partner_from(fg_agent *agent, const fg_headers *headers, fg_time now)
{
    return fg_table_use(&agent->partners, &(fg_key){headers->dst, headers->src, 0}, now);
}

fg_partner *fg_partner_to(fg_agent *agent, const fg_headers *headers, fg_time now)
{
    return fg_table_use(&agent->partners, &(fg_key){headers->src, headers->dst, 0}, now);
}

static bool carries_announcement(const fg_headers *headers)
{
    return headers->kind == FG_KIND_ACK || (headers->kind == FG_KIND_DATA && headers->ack_request);
}

void fg_partner_announce(fg_agent *agent, fg_packet *packet, fg_time now)
{
    const fg_headers *headers = &packet->headers;
    if (carries_announcement(headers) && fg_resequencer_is_able(agent, now))
        fg_roce_set_flags(packet, fg_bth_flags(packet) | FG_BTH_RESEQUENCES);
    /* Our NIC's responses show how many PSNs the partner's READ requests take. */
    if (headers->opcode == FG_OP_READ_FIRST) {
        fg_partner *partner = fg_partner_to(agent, headers, now);
        if (partner)
            partner->mtu = fg_path_mtu(headers);
    }
}

bool fg_partner_listen(fg_agent *agent, fg_packet *packet, fg_time now)
{
    uint8_t flags = fg_bth_flags(packet);
    if (agent->policy->reported && carries_announcement(&packet->headers)) {
        fg_partner *partner = fg_partner_from(agent, &packet->headers, now);
        if (partner)
            partner->resequences = flags & FG_BTH_RESEQUENCES;
    }
    fg_roce_set_flags(packet, flags & ~(FG_BTH_RESEQUENCES | FG_BTH_WANTS_REPORT));
    return flags & FG_BTH_WANTS_REPORT;
}

/* To the sender of a packet, with the VLAN tags that it came with. */
static void send_back(fg_agent *agent, const fg_packet *packet, uint16_t source_port, uint32_t qp,
                      const fg_contents *contents, const uint8_t *body)
{
    fg_packet *message = fg_node_make(&agent->node);
    if (!message)
        return;
    fg_envelope envelope = fg_envelope_back(packet, source_port, qp);
    uint8_t *place = fg_roce_begin(agent->node.pool, message, &envelope, contents);
    if (body)
        memcpy(place, body, contents->extension_bytes);
    else
        place[FG_BTH_FLAGS - FG_BTH_BYTES] = FG_BTH_MARKER;
    fg_roce_add_vlans(message, packet->data + 2 * FG_MAC_BYTES,
                      packet->headers.network - FG_ETHERNET_BYTES);
    fg_roce_finish(message);
    fg_side_pass(agent, FG_AGENT_FABRIC, message);
}

/* With the packet's port, reports take many paths too, and no one failure stops them all. */
static void send_report(fg_agent *agent, const fg_packet *packet, uint32_t psn, const uint8_t *body)
{
    fg_contents contents = {.opcode = FG_OP_CNP,
                            .traffic_class = CNP_CLASS,
                            .psn = psn,
                            .extension_bytes = REPORT_BYTES};
    send_back(agent, packet, packet->headers.source_port, 0, &contents, body);
    agent->stats.reports_sent++;
}

void fg_partner_report(fg_agent *agent, fg_partner *partner, const fg_packet *packet,
                       fg_time lateness)
{
    partner->report[partner->unreported] =
        (fg_path_report){packet->headers.source_port, (uint32_t)fg_min(lateness, UINT32_MAX)};
    if ((partner->unreported = (partner->unreported + 1) % FG_REPORT_ENTRIES))
        return;
    uint8_t body[REPORT_BYTES] = {FG_REPORT, PATHS};
    for (unsigned index = 0; index < FG_REPORT_ENTRIES; index++) {
        uint8_t *entry = body + HEAD_BYTES + index * ENTRY_BYTES;
        fg_put16(entry, partner->report[index].source_port);
        fg_put32(entry + 2, partner->report[index].lateness);
    }
    send_report(agent, packet, 0, body);
}

void fg_partner_query(fg_agent *agent, const fg_packet *packet, uint32_t psn)
{
    uint8_t unmarked = fg_traffic_class(packet) & ~(FG_ECN_CONGESTED ^ FG_ECN_CAPABLE);
    uint8_t body[REPORT_BYTES] = {FG_REPORT, QUERY, unmarked};
    fg_put32(body + HEAD_BYTES, packet->headers.qp);
    send_report(agent, packet, psn, body);
    agent->stats.hole_queries++;
}

/* Tells flows apart well enough: a mistake only sends a marker on another path. */
static uint16_t flow_tag(const fg_address *dst, uint32_t qp)
{
    return (uint16_t)(qp * 40503 + fg_get16(dst->bytes + 14));
}

void fg_partner_log_sent(fg_agent *agent, const fg_packet *packet)
{
    const fg_headers *headers = &packet->headers;
    agent->sent_log.ring[agent->sent_log.count++ % FG_SENT_LOG] =
        (fg_sent){headers->psn, headers->source_port, flow_tag(&headers->dst, headers->qp)};
}

static void answer_query(fg_agent *agent, const fg_packet *query, const uint8_t *body)
{
    const fg_sent_log *log = &agent->sent_log;
    uint32_t qp = fg_get32(body + HEAD_BYTES) & FG_PSN_MASK, psn = query->headers.psn;
    uint16_t tag = flow_tag(&query->headers.src, qp), port = query->headers.source_port;
    for (uint32_t back = 1; back <= FG_SENT_LOG && back <= log->count; back++) {
        const fg_sent *sent = &log->ring[(log->count - back) % FG_SENT_LOG];
        if (sent->psn == psn && sent->flow == tag) {
            port = sent->source_port;
            break;
        }
    }
    fg_contents contents = {.opcode = FG_OP_UC_SEND_ONLY, .traffic_class = body[2], .psn = psn};
    send_back(agent, query, port, qp, &contents, NULL);
}

static void take_paths(fg_agent *agent, const fg_packet *report, const uint8_t *body, fg_time now)
{
    fg_partner *partner = fg_partner_from(agent, &report->headers, now);
    const uint8_t *entry = body + HEAD_BYTES;
    for (unsigned left = partner ? FG_REPORT_ENTRIES : 0; left--; entry += ENTRY_BYTES)
        if (fg_get16(entry) >= FG_FIRST_DYNAMIC_PORT)
            agent->policy->reported(agent, partner,
                                    (fg_path_report){fg_get16(entry), fg_get32(entry + 2)}, now);
}

static bool is_sound(const fg_packet *report)
{
    uint32_t body = fg_roce_body(&report->headers);
    return report->headers.end == body + REPORT_BYTES + FG_ICRC_BYTES &&
           report->stored >= body + REPORT_BYTES &&
           (!fg_packet_is_whole(report) || fg_icrc_valid(report->data, &report->headers));
}

void fg_partner_take_report(fg_agent *agent, fg_packet *report, fg_time now)
{
    if (!is_sound(report)) {
        fg_node_drop(&agent->node, report, FG_DROP_MALFORMED);
        return;
    }
    agent->stats.reports_received++;
    const uint8_t *body = report->data + fg_roce_body(&report->headers);
    if (agent->policy->reported && body[1] == PATHS)
        take_paths(agent, report, body, now);
    else if (agent->policy->reported && body[1] == QUERY)
        answer_query(agent, report, body);
    fg_node_consume(&agent->node, report);
}
