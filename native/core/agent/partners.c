/* The design is in partners.h. */
#include "core/agent/policy.h"

/* A report's body: FG_REPORT and a version, and for each entry the port and the nanoseconds. */
enum {
    VERSION = 1,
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

/* Gives the report the VLAN tags that the packet came with. */
static uint8_t *copy_tags(fg_packet *report, uint8_t *body, const fg_packet *packet)
{
    uint32_t tags = packet->headers.network - FG_ETHERNET_BYTES;
    uint8_t *place = report->data + 2 * FG_MAC_BYTES;
    memmove(place + tags, place, (size_t)(body - place));
    memcpy(place, packet->data + 2 * FG_MAC_BYTES, tags);
    report->length += tags;
    report->stored += tags;
    return body + tags;
}

static void send_report(fg_agent *agent, const fg_partner *partner, const fg_packet *packet)
{
    fg_packet *report = fg_node_make(&agent->node);
    if (!report)
        return;
    /* With the packet's port, reports take many paths too, and no one failure stops them all. */
    fg_envelope envelope = fg_envelope_back(packet, packet->headers.source_port, 0);
    fg_contents contents = {
        .opcode = FG_OP_CNP, .traffic_class = CNP_CLASS, .extension_bytes = REPORT_BYTES};
    uint8_t *body = fg_roce_begin(agent->node.pool, report, &envelope, &contents);
    body = copy_tags(report, body, packet);
    fg_put32(body, (uint32_t)FG_REPORT << 24 | VERSION << 16);
    for (unsigned index = 0; index < FG_REPORT_ENTRIES; index++) {
        uint8_t *entry = body + HEAD_BYTES + index * ENTRY_BYTES;
        fg_put16(entry, partner->report[index].source_port);
        fg_put32(entry + 2, partner->report[index].lateness);
    }
    fg_roce_finish(report);
    agent->stats.reports_sent++;
    fg_side_pass(agent, FG_AGENT_FABRIC, report);
}

void fg_partner_report(fg_agent *agent, fg_partner *partner, const fg_packet *packet,
                       fg_time lateness)
{
    partner->report[partner->unreported] =
        (fg_path_report){packet->headers.source_port, (uint32_t)fg_min(lateness, UINT32_MAX)};
    if (!(partner->unreported = (partner->unreported + 1) % FG_REPORT_ENTRIES))
        send_report(agent, partner, packet);
}

static bool is_sound(const fg_packet *report)
{
    uint32_t body = fg_roce_body(&report->headers);
    return report->headers.end == body + REPORT_BYTES + FG_ICRC_BYTES &&
           report->stored >= body + REPORT_BYTES && report->data[body + 1] == VERSION &&
           (!fg_packet_is_whole(report) || fg_icrc_valid(report->data, &report->headers));
}

void fg_partner_take_report(fg_agent *agent, fg_packet *report, fg_time now)
{
    if (!is_sound(report)) {
        fg_node_drop(&agent->node, report, FG_DROP_MALFORMED);
        return;
    }
    agent->stats.reports_received++;
    fg_partner *partner =
        agent->policy->reported ? fg_partner_from(agent, &report->headers, now) : NULL;
    const uint8_t *entry = report->data + fg_roce_body(&report->headers) + HEAD_BYTES;
    for (unsigned left = partner ? FG_REPORT_ENTRIES : 0; left--; entry += ENTRY_BYTES)
        if (fg_get16(entry) >= FG_FIRST_DYNAMIC_PORT)
            agent->policy->reported(agent, partner,
                                    (fg_path_report){fg_get16(entry), fg_get32(entry + 2)}, now);
    fg_node_consume(&agent->node, report);
}
