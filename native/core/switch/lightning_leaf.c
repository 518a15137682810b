/* Lightning at a flow's first leaf. The design is in lightning.h. */
#include "core/switch/lightning.h"

enum {
    ADDRESS_BYTES = 2 * FG_MAC_BYTES,
    MAX_VLAN_BYTES = 2 * FG_VLAN_BYTES,
    BTH_PARTITION = 2,
    /* Filtered packets before the NAK is repeated: well above those on the host's link. */
    FIRST_REPEAT = 128,
    /* In the half of the PSNs that a receiver takes for duplicates, whatever is in flight. */
    PROBE_AGE = 1 << 22,
};

typedef struct {
    fg_entry entry;
    fg_pairing pairing;
    uint32_t last;       /* the PSN that came last */
    uint32_t pass_began; /* the first PSN of this pass */
    uint8_t pass;
    bool exempt; /* it has requests that are answered with data, which no NAK can stand for */

    /* The last ACK, and whether it came since the last jump in PSNs */
    uint32_t sender_qp, confirmed, message_number;
    bool vouched;

    /* While waiting for the packet at `hole` to come again */
    bool filtering, nak_due;
    uint8_t rewinds;
    uint32_t hole, filtered;

    /* What a packet needs to pass for one of this connection */
    uint8_t link_header[ADDRESS_BYTES + MAX_VLAN_BYTES], vlan_bytes;
    uint16_t source_port, partition;
} sender;

static void forget(void *flow)
{
    fg_pairing_end(&((sender *)flow)->pairing);
}

static void undo(fg_pairings *pairings, fg_pairing *pairing, fg_time now)
{
    (void)pairings, (void)now;
    fg_pairing_end(pairing);
    FG_CONTAINER(pairing, sender, pairing)->exempt = true; /* until its next packet starts afresh */
}

bool fg_leaf_init(fg_lightning *lightning, uint32_t flows)
{
    bool whole = fg_table_init(&lightning->senders, flows, sizeof(sender), 0) &&
                 fg_pairings_init(&lightning->pairings, flows, sizeof(fg_address_pair), 0);
    lightning->senders.forget = forget;
    lightning->pairings.undo = undo;
    return whole;
}

/* Begins a packet of the flow's connection, to its receiver or back to its sender. */
static uint8_t *begin(fg_switch *sw, const sender *flow, fg_packet *packet, bool back,
                      const fg_contents *contents)
{
    const fg_key *key = &flow->entry.key;
    fg_envelope envelope = {
        .src = back ? key->dst : key->src,
        .dst = back ? key->src : key->dst,
        .source_port = flow->source_port,
        .qp = back ? flow->sender_qp : (uint32_t)key->id,
    };
    memcpy(back ? envelope.src_mac : envelope.dst_mac, flow->link_header, FG_MAC_BYTES);
    memcpy(back ? envelope.dst_mac : envelope.src_mac, flow->link_header + FG_MAC_BYTES,
           FG_MAC_BYTES);
    uint8_t *extension = fg_roce_begin(sw->node.pool, packet, &envelope, contents);
    fg_put16(extension - FG_BTH_BYTES + BTH_PARTITION, flow->partition);
    fg_roce_add_vlans(packet, flow->link_header + ADDRESS_BYTES, flow->vlan_bytes);
    return extension + flow->vlan_bytes;
}

/* An empty WRITE with an old PSN. A receiver does not carry out a duplicate, but ACKs again. */
static void send_probe(fg_switch *sw, const sender *flow, fg_time now)
{
    fg_packet *probe = fg_node_make(&sw->node);
    if (!probe)
        return;
    fg_contents contents = {
        .opcode = FG_OP_WRITE_ONLY,
        .ack_request = true,
        .psn = fg_psn_add(flow->last, -PROBE_AGE),
        .extension_bytes = FG_RETH_BYTES,
    };
    memset(begin(sw, flow, probe, false, &contents), 0, FG_RETH_BYTES);
    fg_roce_finish(probe);
    fg_tag tag = fg_tag_blank();
    tag.flags = FG_TAG_PROBE;
    sw->stats.probes++;
    fg_switch_inject(sw, probe, tag, now);
}

static void send_nak(fg_switch *sw, const sender *flow, fg_time now)
{
    fg_packet *nak = fg_node_make(&sw->node);
    if (!nak)
        return;
    fg_contents contents = {
        .opcode = FG_OP_ACK,
        .psn = fg_psn_add(flow->confirmed, 1),
        .extension_bytes = FG_AETH_BYTES,
    };
    fg_put32(begin(sw, flow, nak, true, &contents), FG_SYNDROME_NAK << 24 | flow->message_number);
    fg_roce_finish(nak);
    sw->stats.naks++;
    fg_switch_inject(sw, nak, (fg_tag){0}, now);
}

static void tell_sender(fg_switch *sw, sender *flow, fg_time now)
{
    flow->nak_due = !flow->vouched;
    if (!flow->vouched)
        send_probe(sw, flow, now);
    else if (fg_psn_ahead(flow->pairing.highest, flow->confirmed) > 0)
        send_nak(sw, flow, now);
}

/* The packet that was dropped may have been a copy of one that has arrived. */
static void skip_confirmed(sender *flow)
{
    if (flow->vouched && fg_psn_ahead(flow->confirmed, flow->hole) >= 0)
        flow->hole = fg_psn_add(flow->confirmed, 1);
}

void fg_leaf_hears_of_loss(fg_switch *sw, const fg_key *key, uint32_t psn, uint8_t pass,
                           fg_time now)
{
    sender *flow = fg_table_find(&sw->lightning->senders, key);
    if (!flow || flow->exempt || fg_psn_ahead(psn, flow->pairing.highest) > 0)
        return;
    bool arrived = flow->vouched && fg_psn_ahead(psn, flow->confirmed) <= 0;
    if (flow->filtering) {
        if (arrived || fg_psn_ahead(psn, flow->hole) >= 0)
            return;
        flow->hole = psn;
        if (!flow->rewinds || fg_psn_ahead(psn, flow->last) > 0) /* it will come by */
            return;
    } else if (pass != flow->pass && (arrived || fg_psn_ahead(psn, flow->pass_began) >= 0)) {
        return; /* this pass has a copy of its own */
    }
    flow->filtering = true;
    flow->hole = psn;
    flow->rewinds = 0;
    flow->filtered = 0;
    skip_confirmed(flow);
    tell_sender(sw, flow, now);
}

void fg_leaf_sees_ack(fg_switch *sw, const fg_packet *ack, fg_time now)
{
    const fg_headers *headers = &ack->headers;
    uint32_t aeth = fg_roce_body(headers);
    fg_pairing *pairing = fg_pairing_find(&sw->lightning->pairings, headers, now);
    if (!pairing || ack->stored < aeth + FG_AETH_BYTES)
        return;
    sender *flow = FG_CONTAINER(pairing, sender, pairing);
    flow->sender_qp = headers->qp;
    flow->confirmed = pairing->acked = fg_confirmed_psn(headers);
    flow->message_number = fg_get32(ack->data + aeth) & FG_PSN_MASK;
    flow->vouched = fg_psn_ahead(flow->confirmed, pairing->highest) <= 0;
    if (!flow->filtering)
        return;
    if (headers->syndrome & FG_SYNDROME_TYPE) { /* the receiver has said what it needs */
        flow->hole = headers->psn;
        flow->nak_due = false;
    }
    skip_confirmed(flow);
    if (flow->nak_due && flow->vouched)
        tell_sender(sw, flow, now);
}

static sender *find_sender(fg_switch *sw, const fg_packet *packet, fg_time now)
{
    fg_lightning *lightning = sw->lightning;
    const fg_headers *headers = &packet->headers;
    fg_key key = fg_flow_key(headers);
    lightning->senders.keep = lightning->pairings.longest_rtt = fg_lightning_keep(sw);
    sender *flow = fg_table_use(&lightning->senders, &key, now);
    if (!flow || (flow->pairing.addresses && fg_pairing_is_near(&flow->pairing, headers->psn)))
        return flow;

    fg_pairing_end(&flow->pairing);
    *flow = (sender){
        .entry = flow->entry,
        .last = headers->psn, /* as if it had gone back, so that a pass begins */
        .pass = (uint8_t)fg_random(&sw->random),
        .vlan_bytes = (uint8_t)(headers->network - FG_ETHERNET_BYTES),
        .partition = fg_get16(packet->data + fg_roce_body(headers) - FG_BTH_BYTES + BTH_PARTITION),
    };
    memcpy(flow->link_header, packet->data, ADDRESS_BYTES + flow->vlan_bytes);
    bool started = fg_pairing_start(&lightning->pairings, &flow->pairing, &key, headers->psn, now);
    return started ? flow : NULL;
}

/* Returns whether the sender has gone back. */
static bool follow(sender *flow, const fg_headers *headers, fg_time now)
{
    fg_pairing *pairing = &flow->pairing;
    int32_t step = fg_psn_ahead(headers->psn, flow->last);
    flow->last = headers->psn;
    flow->source_port = headers->source_port;
    flow->vouched &= step == 1;
    if (fg_psn_ahead(headers->psn, pairing->highest) > 0)
        fg_pairing_advance(pairing, headers->psn, now);
    if (fg_psn_ahead(headers->psn, pairing->acked) <= 0) /* the flow is older than its entry */
        pairing->acked = fg_psn_add(headers->psn, -1);
    return step <= 0;
}

static bool ends_filtering(fg_switch *sw, sender *flow, bool rewound, fg_time now)
{
    flow->rewinds += rewound;
    flow->nak_due &= !rewound;
    int32_t past_hole = fg_psn_ahead(flow->last, flow->hole);
    if (past_hole == 0 || (flow->rewinds && past_hole > 0) || flow->rewinds > 1)
        return true;
    uint32_t count = ++flow->filtered;
    /* Two probes have drawn no ACK that is clearly this flow's: let the receiver see the gap. */
    if (!flow->pairing.way_back && count == 2 * FIRST_REPEAT)
        return true;
    if (!flow->rewinds && count >= FIRST_REPEAT && !(count & (count - 1)))
        tell_sender(sw, flow, now);
    return false;
}

bool fg_leaf_admits(fg_switch *sw, fg_transit *transit)
{
    const fg_headers *headers = &transit->packet->headers;
    if (!fg_opcode_is_reliable(headers->opcode) || headers->response)
        return true;
    sender *flow = find_sender(sw, transit->packet, transit->now);
    if (!flow) {
        sw->stats.table_full++;
        return true;
    }
    flow->exempt |= !fg_is_acknowledged(headers->opcode);
    bool rewound = follow(flow, headers, transit->now);
    if (flow->exempt) {
        flow->filtering = false;
        return true;
    }
    if (flow->filtering && !ends_filtering(sw, flow, rewound, transit->now))
        return false;

    transit->tag = fg_tag_blank();
    transit->tag.flags = FG_TAG_COVERED;
    if (flow->filtering || rewound) {
        flow->filtering = flow->nak_due = false;
        flow->pass++;
        flow->pass_began = headers->psn;
        transit->tag.flags |= FG_TAG_FIRST;
    }
    transit->tag.pass = flow->pass;
    return true;
}
