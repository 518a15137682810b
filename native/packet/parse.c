/* The one packet parser. It reads only the `stored` bytes, and trusts no length in them. */
#include "native/packet/pfc.h"
#include "native/packet/roce.h"

enum {
    MAX_VLAN_TAGS = 2,
    UD_SEND_ONLY = 0x64,
    VLAN_ID_BITS = 0xfff,
    OUTER_VLAN_FACTOR = 4097, /* odd, so that a change of either ID alone changes the mix */
    FRAGMENT_BITS = 0x3fff,   /* "more fragments" and the offset */
};

static bool is_vlan(uint16_t ethertype)
{
    return ethertype == FG_ETHERTYPE_VLAN || ethertype == FG_ETHERTYPE_QINQ ||
           ethertype == FG_ETHERTYPE_OLD_QINQ;
}

static enum fg_kind parse_roce(const uint8_t *frame, uint32_t stored, fg_headers *headers)
{
    uint32_t body = fg_roce_body(headers);
    if (stored < body || headers->end < body + FG_ICRC_BYTES)
        return FG_KIND_MALFORMED;
    const uint8_t *bth = frame + body - FG_BTH_BYTES;
    headers->opcode = bth[0];
    headers->qp = fg_get32(bth + 4) & FG_PSN_MASK;
    uint32_t sequence = fg_get32(bth + 8);
    headers->ack_request = sequence >> 31;
    headers->psn = sequence & FG_PSN_MASK;

    /* A datagram with the invalid partition key is no QP's. It is a probe of a QP's path (see
     * hostagent/pin/probe.c), which agents must leave alone. A switch may still hash its QP. */
    if (bth[0] == UD_SEND_ONLY && !fg_get16(bth + 2))
        return FG_KIND_IP;

    unsigned operation = bth[0] & FG_OPERATION_MASK;
    headers->response = fg_opcode_is_read_response(bth[0]);
    if ((operation != FG_OP_ACK && operation != FG_OP_ATOMIC_ACK) || !fg_opcode_is_reliable(bth[0]))
        return bth[0] == FG_OP_CNP ? FG_KIND_CNP : FG_KIND_DATA;
    if (stored <= body || headers->end < body + FG_AETH_BYTES + FG_ICRC_BYTES)
        return FG_KIND_MALFORMED;
    headers->syndrome = frame[body];
    headers->response = true;
    return FG_KIND_ACK;
}

static enum fg_kind parse_transport(const uint8_t *frame, uint32_t stored, fg_headers *headers)
{
    if (headers->protocol != FG_PROTOCOL_UDP && headers->protocol != FG_PROTOCOL_TCP)
        return FG_KIND_IP;
    if (stored < headers->transport + 4u || headers->end < headers->transport + 4u)
        return FG_KIND_MALFORMED;
    headers->source_port = fg_get16(frame + headers->transport);
    headers->destination_port = fg_get16(frame + headers->transport + 2);
    if (headers->protocol != FG_PROTOCOL_UDP || headers->destination_port != FG_ROCE_PORT)
        return FG_KIND_IP;
    return parse_roce(frame, stored, headers);
}

static bool parse_ipv4(const uint8_t *ip, uint32_t stored, fg_headers *headers)
{
    if (stored < FG_IPV4_BYTES || ip[0] >> 4 != 4 || (ip[0] & 15) < FG_IPV4_BYTES / 4)
        return false;
    headers->ip_version = 4;
    headers->dscp = ip[1] >> 2;
    headers->protocol = ip[9];
    headers->transport = (uint16_t)(headers->network + (ip[0] & 15) * 4);
    headers->end = headers->network + fg_get16(ip + 2);
    headers->src = fg_address_from_ipv4(ip + 12);
    headers->dst = fg_address_from_ipv4(ip + 16);
    return true;
}

/* Extension headers are not followed: RoCEv2 has none. */
static bool parse_ipv6(const uint8_t *ip, uint32_t stored, fg_headers *headers)
{
    if (stored < FG_IPV6_BYTES || ip[0] >> 4 != 6)
        return false;
    headers->ip_version = 6;
    headers->dscp = fg_get16(ip) >> 6 & 63;
    headers->protocol = ip[6];
    headers->transport = headers->network + FG_IPV6_BYTES;
    headers->end = headers->transport + fg_get16(ip + 4);
    memcpy(&headers->src, ip + 8, sizeof headers->src);
    memcpy(&headers->dst, ip + 24, sizeof headers->dst);
    return true;
}

static bool is_pause(const uint8_t *control, uint32_t stored)
{
    return stored >= FG_PAUSE_BYTES &&
           (fg_get16(control) == FG_PAUSE_OPCODE ||
            (fg_get16(control) == FG_PFC_OPCODE && stored >= FG_PFC_BYTES));
}

static enum fg_kind parse_frame(const uint8_t *frame, uint32_t stored, uint32_t length,
                                fg_headers *headers)
{
    uint32_t network = FG_ETHERNET_BYTES;
    for (unsigned tags = 0;; tags++, network += FG_VLAN_BYTES) {
        if (stored < network)
            return FG_KIND_MALFORMED;
        headers->ethertype = fg_get16(frame + network - 2);
        if (!is_vlan(headers->ethertype) || tags == MAX_VLAN_TAGS)
            break;
        if (stored >= network + 2)
            headers->vlan = (uint16_t)(headers->vlan * OUTER_VLAN_FACTOR +
                                       (fg_get16(frame + network) & VLAN_ID_BITS));
    }
    headers->network = (uint16_t)network;

    const uint8_t *start = frame + network;
    bool ipv4 = headers->ethertype == FG_ETHERTYPE_IPV4;
    if (!ipv4 && headers->ethertype != FG_ETHERTYPE_IPV6) {
        bool pfc =
            headers->ethertype == FG_ETHERTYPE_MAC_CONTROL && is_pause(start, stored - network);
        return pfc ? FG_KIND_PFC : FG_KIND_OTHER;
    }
    bool valid = ipv4 ? parse_ipv4(start, stored - network, headers)
                      : parse_ipv6(start, stored - network, headers);
    if (!valid || headers->end > length || headers->end < headers->transport)
        return FG_KIND_MALFORMED;
    /* No fragment gets ports, so that all pieces of a datagram take one path. */
    if (ipv4 && fg_get16(start + 6) & FRAGMENT_BITS)
        return FG_KIND_IP;
    return parse_transport(frame, stored, headers);
}

void fg_parse(const uint8_t *frame, uint32_t stored, uint32_t length, fg_headers *headers)
{
    *headers = (fg_headers){0};
    headers->kind = parse_frame(frame, stored, length, headers);
}
