/* Measures a forwarder's speed with bursts of packets.
 *
 * A generator that built and checked frames as they flowed would be slower than the forwarder.
 * So a burst is written into the ring beforehand, published all at once, and checked afterwards.
 * While the clock runs we only read headers, to answer the packets that ask for an ACK or a
 * report, and the probes of the partner check. */
#include <stdlib.h>

#include "hostagent/core/messages.h"
#include "native/drivers/live/clock.h"
#include "testbed/bench/memif.h"

enum {
    FIRST_QP = 0x100,
    PSN_SPACING = 0x9e3779, /* 2^24 over the golden ratio, which keeps the QPs' PSNs far apart */
    TRAFFIC_CLASS = 26 << 2 | FG_ECN_CAPABLE, /* DSCP 26 is usual for RoCEv2 */
    MESSAGE_PACKETS = 256, /* of a WRITE, which is then too large for a small message */
    ACK_EVERY = 16,
    FLOWLET_BYTES = 4096, /* of the striped traffic that is sent to a resequencer */
    PATHS = 4,
    /* Each path delays a packet by this many more packets than the previous path. */
    PATH_DELAY_STEP = 256,
    ANSWER_BATCH = 32, /* frames answered before the ring is checked again */
    HEADER_BYTES = 64, /* how much of a frame is copied to parse it */
};

typedef struct {
    uint32_t sent, arrived;
    uint16_t port; /* the UDP source port of its current flowlet */
} connection;

typedef struct {
    uint32_t arrival_order, qp, number;
    uint16_t port;
    bool begins_flowlet;
} planned_packet;

struct fg_bursts {
    fg_bursts_config config;
    fg_bursts_counts counts;
    fg_pool *pool;
    fg_memif_cursor data_in, data_out, acks_in, acks_out;
    fg_time deadline;
    uint64_t random, acks_sent;
    uint32_t turn;
    fg_node *reporter;
    unsigned unreported;
    fg_path_report reports[FG_REPORT_ENTRIES];
    planned_packet *plan;
    connection connections[];
};

fg_bursts *fg_bursts_new(fg_node *agent, const fg_memif *near, const fg_memif *far,
                         const fg_bursts_config *config)
{
    fg_bursts *self = calloc(1, sizeof *self + config->qps * sizeof(connection));
    if (!self || !(self->plan = calloc(config->packets, sizeof *self->plan))) {
        free(self);
        return NULL;
    }
    self->config = *config;
    self->reporter = agent;
    self->pool = agent->pool;
    self->data_in = fg_memif_cursor_on(near, near->to);
    self->data_out = fg_memif_cursor_on(far, far->from);
    self->acks_in = fg_memif_cursor_on(far, far->to);
    self->acks_out = fg_memif_cursor_on(near, near->from);
    return self;
}

void fg_bursts_free(fg_bursts *self)
{
    free(self->plan);
    free(self);
}

static bool has_timed_out(const fg_bursts *self)
{
    return fg_real_time() > self->deadline;
}

/* Copies the packet into the ring, and frees it. If the ring stays full, the burst will time
 * out. */
static void write_to_ring(fg_bursts *self, fg_memif_cursor *ring, fg_packet *packet)
{
    while (!fg_memif_ahead(ring) && !has_timed_out(self))
        continue;
    if (fg_memif_ahead(ring)) {
        memcpy(fg_memif_frame(ring, 0), packet->data, packet->length);
        fg_memif_slot_at(ring, 0)->length = packet->length;
        fg_memif_slot_at(ring, 0)->flags = 0;
        ring->next++;
    }
    fg_pool_give(self->pool, packet);
}

static uint32_t psn_of(uint32_t qp, uint32_t number)
{
    return (qp * PSN_SPACING + number) & FG_PSN_MASK;
}

static int by_arrival(const void *a, const void *b)
{
    const planned_packet *one = a, *other = b;
    return one->arrival_order != other->arrival_order
               ? (int)(one->arrival_order - other->arrival_order)
               : (int)(one->number - other->number);
}

/* Decides the order of a burst's packets. The QPs take turns packet by packet, and when striped
 * each flowlet is delayed by its path. As under the stripe policy, a QP's first packets share
 * one path. */
static void plan_burst(fg_bursts *self)
{
    const fg_bursts_config *config = &self->config;
    uint32_t flowlet = fg_packets_for(FLOWLET_BYTES, config->payload_bytes);
    for (uint32_t index = 0; index < config->packets; index++) {
        uint32_t qp = self->turn++ % config->qps;
        connection *connection = &self->connections[qp];
        uint32_t number = connection->sent++;
        bool begins = config->striped && number && number % flowlet == 0;
        if (begins || !number)
            connection->port = (uint16_t)(FG_FIRST_DYNAMIC_PORT | fg_random(&self->random));
        uint32_t delay = config->striped ? connection->port % PATHS * PATH_DELAY_STEP : 0;
        if (number < ACK_EVERY)
            delay = 0;
        self->plan[index] = (planned_packet){index + delay, qp, number, connection->port, begins};
    }
    qsort(self->plan, config->packets, sizeof *self->plan, by_arrival);
}

static void write_data(fg_bursts *self, const planned_packet *data)
{
    fg_envelope envelope = {
        .src = self->config.sender,
        .dst = self->config.receiver,
        .src_mac = {2, 0, 0, 0, 0, 1},
        .dst_mac = {2, 0, 0, 0, 0, 2},
        .source_port = data->port,
        .qp = FIRST_QP + data->qp,
    };
    /* Each QP's first message is shortened by a different amount, so that they ask for ACKs at
     * different times. */
    uint32_t place = (data->number + data->qp % (ACK_EVERY - 1)) % MESSAGE_PACKETS;
    bool first = !place || !data->number, last = place == MESSAGE_PACKETS - 1;
    fg_contents contents = {
        .opcode = first  ? FG_OP_WRITE_FIRST
                  : last ? FG_OP_WRITE_LAST
                         : FG_OP_WRITE_MIDDLE,
        .traffic_class = TRAFFIC_CLASS,
        .ack_request = place % ACK_EVERY == ACK_EVERY - 1,
        .extension_bytes = first ? FG_RETH_BYTES : 0,
        .psn = psn_of(data->qp, data->number),
        .payload_bytes = self->config.payload_bytes,
    };
    fg_packet *packet = fg_pool_take(self->pool);
    uint8_t *body = fg_roce_begin(self->pool, packet, &envelope, &contents);
    memset(body, (int)data->number, contents.extension_bytes + contents.payload_bytes);
    if (first) /* the RETH ends with the message's length */
        fg_put32(body + FG_RETH_BYTES - 4, (MESSAGE_PACKETS - place) * contents.payload_bytes);
    fg_roce_finish(packet);
    if (data->begins_flowlet)
        fg_roce_set_flags(packet, FG_BTH_WANTS_REPORT);
    self->counts.bytes += packet->length;
    write_to_ring(self, &self->data_in, packet);
}

static void acknowledge(fg_bursts *self, const fg_packet *data)
{
    uint32_t qp = data->headers.qp;
    fg_envelope envelope =
        fg_envelope_back(data, (uint16_t)(FG_FIRST_DYNAMIC_PORT | qp), qp + self->config.qps);
    fg_contents contents = {
        .opcode = FG_OP_ACK,
        .traffic_class = TRAFFIC_CLASS,
        .psn = data->headers.psn,
        .extension_bytes = FG_AETH_BYTES,
    };
    fg_packet *ack = fg_pool_take(self->pool);
    fg_put32(fg_roce_begin(self->pool, ack, &envelope, &contents), FG_SYNDROME_ACK << 24);
    fg_roce_finish(ack);
    if (self->config.resequencing)
        fg_roce_set_flags(ack, FG_BTH_RESEQUENCES);
    self->acks_sent++;
    write_to_ring(self, &self->acks_in, ack);
}

static void report_on_time(fg_bursts *self, const fg_packet *data)
{
    self->reports[self->unreported].source_port = data->headers.source_port;
    self->unreported = (self->unreported + 1) % FG_REPORT_ENTRIES;
    fg_packet *report =
        self->unreported ? NULL : fg_make_report(self->reporter, data, self->reports, false);
    if (report)
        write_to_ring(self, &self->acks_in, report);
}

/* There is only one far agent here, so each probe may stand for its whole set. */
static void confirm(fg_bursts *self, const fg_packet *probe)
{
    fg_packet *confirmation = fg_make_confirmation(self->reporter, probe, false);
    if (confirmation)
        write_to_ring(self, &self->acks_in, confirmation);
}

/* Answers the frames from `first` to just before `end`, and leaves them in their ring. Returns how
 * many of them were the agent's own messages. */
static uint32_t answer(fg_bursts *self, uint32_t first, uint32_t end)
{
    const fg_memif_cursor *ring = &self->data_out;
    uint16_t before = self->acks_in.next;
    uint32_t messages = 0;
    for (uint32_t index = first; index < end; index++)
        __builtin_prefetch(fg_memif_frame(ring, index));
    for (uint32_t index = first; index < end; index++) {
        fg_packet *data = fg_packet_from(self->pool, fg_memif_frame(ring, index), HEADER_BYTES,
                                         fg_memif_slot_at(ring, index)->length);
        bool message = data->headers.kind != FG_KIND_DATA;
        messages += message;
        if (message && self->config.resequencing)
            confirm(self, data);
        if (data->headers.ack_request)
            acknowledge(self, data);
        if (self->config.resequencing && fg_bth_flags(data) & FG_BTH_WANTS_REPORT)
            report_on_time(self, data);
        fg_pool_give(self->pool, data);
    }
    if (self->acks_in.next != before)
        fg_memif_publish(&self->acks_in);
    return messages;
}

/* Checks the frames that have come, and gives their buffers back. */
static void check_and_release(fg_bursts *self, fg_memif_cursor *ring)
{
    for (uint16_t left = fg_memif_ahead(ring); left--; ring->next++) {
        const uint8_t *frame = fg_memif_frame(ring, 0);
        uint32_t length = fg_memif_slot_at(ring, 0)->length;
        fg_headers headers;
        fg_parse(frame, length, length, &headers);
        uint32_t qp = headers.qp - FIRST_QP;
        bool data = headers.kind == FG_KIND_DATA;
        if (!fg_is_roce(&headers) || !fg_icrc_valid(frame, &headers) ||
            (data && qp >= self->config.qps))
            self->counts.faulty++;
        else if (data)
            self->counts.overtaken += headers.psn != psn_of(qp, self->connections[qp].arrived++);
        self->counts.acks += headers.kind == FG_KIND_ACK;
    }
    fg_memif_publish(ring);
}

fg_time fg_bursts_time(fg_bursts *self, fg_time timeout)
{
    uint32_t packets = self->config.packets;
    self->deadline = fg_real_time() + timeout;
    self->counts.bytes = 0;
    plan_burst(self);
    for (uint32_t index = 0; index < packets; index++)
        write_data(self, &self->plan[index]);

    fg_time start = fg_real_time(), end = 0;
    fg_memif_publish(&self->data_in);
    for (uint32_t answered = 0, frames = packets; answered < frames;) {
        uint32_t arrived = fg_memif_ahead(&self->data_out);
        if (arrived >= frames && !end)
            end = fg_real_time();
        if (arrived == answered && has_timed_out(self))
            return 0;
        arrived = (uint32_t)fg_min(arrived, answered + ANSWER_BATCH);
        uint32_t messages = answer(self, answered, arrived);
        frames += messages;
        if (messages) /* they were counted as data, so the last of that may be yet to come */
            end = 0;
        answered = arrived;
    }

    check_and_release(self, &self->data_out);
    while (self->counts.acks < self->acks_sent && !has_timed_out(self))
        check_and_release(self, &self->acks_out);
    return self->counts.acks < self->acks_sent ? 0 : end - start;
}

const fg_bursts_counts *fg_bursts_counts_of(const fg_bursts *self)
{
    return &self->counts;
}
