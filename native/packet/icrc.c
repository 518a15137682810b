/* The invariant CRC (A17.3.3): it covers a packet from the IP header on, with the fields that a
 * router may change read as ones, and is stored low byte first. */
#include "native/packet/packet.h"
#include "native/packet/roce.h"

enum {
    ROUTE_HEADER_BYTES = 8, /* ones, standing in for InfiniBand's local route header */
    MAX_IP_BYTES = 60,      /* an IPv4 header with the most options (RFC 791) */
    BTH_ACK_REQUEST = 8,    /* the offset of the byte whose top bit is AckReq */
};

static uint32_t compute(const uint8_t *frame, const fg_headers *headers)
{
    uint8_t masked[ROUTE_HEADER_BYTES + MAX_IP_BYTES + FG_UDP_BYTES + FG_BTH_BYTES];
    uint32_t body = fg_roce_body(headers);
    uint8_t *ip = masked + ROUTE_HEADER_BYTES, *udp = ip + headers->transport - headers->network;
    memset(masked, 0xff, ROUTE_HEADER_BYTES);
    memcpy(ip, frame + headers->network, body - headers->network);
    if (headers->ip_version == 4) {
        ip[1] = ip[8] = ip[10] = ip[11] = 0xff; /* TOS, TTL, checksum */
    } else {
        ip[0] |= 0x0f; /* traffic class, flow label, hop limit */
        ip[1] = ip[2] = ip[3] = ip[7] = 0xff;
    }
    udp[FG_UDP_CHECKSUM] = udp[FG_UDP_CHECKSUM + 1] = udp[FG_UDP_BYTES + FG_BTH_FLAGS] = 0xff;

    uint32_t crc = fg_crc32(UINT32_MAX, masked, ROUTE_HEADER_BYTES + body - headers->network);
    return ~fg_crc32(crc, frame + body, headers->end - FG_ICRC_BYTES - body);
}

bool fg_icrc_valid(const uint8_t *frame, const fg_headers *headers)
{
    uint32_t stored = __builtin_bswap32(fg_get32(frame + headers->end - FG_ICRC_BYTES));
    return stored == compute(frame, headers);
}

void fg_icrc_seal(uint8_t *frame, const fg_headers *headers)
{
    fg_put32(frame + headers->end - FG_ICRC_BYTES, __builtin_bswap32(compute(frame, headers)));
}

static void mend_udp_checksum(uint8_t *checksum, uint16_t old_word, uint16_t new_word)
{
    fg_checksum_replace(checksum, old_word, new_word);
    if (!fg_get16(checksum))
        fg_put16(checksum, 0xffff); /* zero would mean "none" (RFC 768) */
}

/* Flips bits in the 16-bit word at `offset`, and mends the UDP checksum if there is one. */
FG_ALWAYS_INLINE void flip_word(fg_packet *packet, uint32_t offset, uint16_t bits)
{
    uint8_t *checksum = packet->data + packet->headers.transport + FG_UDP_CHECKSUM;
    uint16_t old_word = fg_get16(packet->data + offset);
    fg_put16(packet->data + offset, old_word ^ bits);
    if (fg_get16(checksum))
        mend_udp_checksum(checksum, old_word, old_word ^ bits);
}

/* Flips bits in a word and updates the ICRC without reading the payload. A CRC is linear, so it
 * changes by the CRC of the flipped bits followed by one zero for each later byte. */
static void rewrite_word(fg_packet *packet, uint32_t offset, uint16_t bits)
{
    flip_word(packet, offset, bits);
    if (!fg_packet_is_whole(packet))
        return;
    uint32_t icrc = packet->headers.end - FG_ICRC_BYTES;
    uint32_t change = __builtin_bswap32(fg_crc32_zeros(__builtin_bswap16(bits), icrc - offset));
    flip_word(packet, icrc, (uint16_t)(change >> 16));
    flip_word(packet, icrc + 2, (uint16_t)change);
}

void fg_roce_set_source_port(fg_packet *packet, uint16_t port)
{
    if (packet->headers.source_port != port)
        rewrite_word(packet, packet->headers.transport, packet->headers.source_port ^ port);
    packet->headers.source_port = port;
}

void fg_roce_request_ack(fg_packet *packet)
{
    if (!packet->headers.ack_request)
        rewrite_word(packet, packet->headers.transport + FG_UDP_BYTES + BTH_ACK_REQUEST, 0x8000);
    packet->headers.ack_request = true;
}

void fg_roce_set_flags(fg_packet *packet, uint8_t flags)
{
    uint8_t change = fg_bth_flags(packet) ^ flags;
    if (change)
        flip_word(packet, packet->headers.transport + FG_UDP_BYTES + FG_BTH_FLAGS, change << 8);
}
