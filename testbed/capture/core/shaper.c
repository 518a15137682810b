/* A host's packets enter its agent's host port, and what leaves the fabric port is the output.
 * ACKs and CNPs are also shown to the agent of the host that they go to, at their recorded times:
 * a recording cannot answer a pause. All but RoCEv2 crosses the bridge, and so goes straight out.
 * So do the messages of agents that were recorded. Every receiver is taken to resequence.
 * Packets that the capture lacks cross the agents as stand-ins, which are never written. */
#include "testbed/capture/shaper.h"

#include <stdlib.h>

#include "hostagent/api.h"
#include "native/drivers/driver.h"
#include "native/packet/roce.h"
#include "native/packet/table.h"
#include "native/packet/timers.h"
#include "testbed/capture/core/forms.h"
#include "testbed/capture/core/stand_ins.h"
#include "testbed/capture/survey.h"

#define PCAP_ERA (FG_SECOND << 32)

enum {
    RECORD_HEADER_BYTES = 16,
    LARGEST_RECORD = RECORD_HEADER_BYTES + FG_ETHERNET_BYTES + FG_CAPTURE_MAX_FRAME,
    WRAPPER_ROOM = 248, /* for a mirror of VXLAN, with tags and IPv6 throughout */
};

typedef struct {
    fg_entry entry;
    fg_node *agent;
    fg_timer timer;
    uint64_t cuts_reported;
} host;

/* What a record has in front of its IP header, kept while the agent has the packet. */
typedef struct {
    uint32_t size, raw_length;
    bool stand_in;
    uint8_t bytes[WRAPPER_ROOM];
} wrapper;

struct fg_shaper {
    fg_pool *pool;
    wrapper *wrappers; /* one for each packet of the pool */
    fg_table hosts, flows;
    fg_time timeout;
    fg_timers timers;
    fg_stand_ins stand_ins;
    fg_tap *output;
    bool keep_link;
    bool waiting; /* `record` has been read, and its time has not come */
    fg_record record;
    fg_time now;
    fg_shaper_totals totals;
};

static wrapper *wrapper_of(const fg_shaper *shaper, const fg_packet *packet)
{
    const fg_pool *pool = shaper->pool;
    return &shaper->wrappers[(size_t)((const uint8_t *)packet - pool->memory) / pool->stride];
}

static void write_packet(fg_shaper *shaper, const fg_packet *packet)
{
    const wrapper *front = wrapper_of(shaper, packet);
    uint32_t rest = packet->stored - packet->headers.network;
    uint8_t *at = fg_tap_append(shaper->output, shaper->now, front->size + rest, front->raw_length);
    memcpy(at, front->bytes, front->size);
    memcpy(at + front->size, packet->data + packet->headers.network, rest);
}

/* An agent's own count times a gap from the end of a frame, and a capture from its start. */
static void count_flowlet(fg_shaper *shaper, const fg_headers *headers)
{
    if (headers->kind != FG_KIND_DATA)
        return;
    fg_key key = fg_flow_key(headers);
    const fg_entry *flow = fg_table_find(&shaper->flows, &key);
    shaper->totals.flowlets += !flow || shaper->now - flow->used > shaper->timeout;
    fg_table_use(&shaper->flows, &key, shaper->now);
}

static void schedule(fg_shaper *shaper, host *sender)
{
    const fg_node *agent = sender->agent;
    fg_time next = agent->deadline;
    for (unsigned port = 0; port < agent->port_count; port++)
        if (fg_node_is_ready(agent, port))
            next = fg_min(next, agent->ports[port].free_at);
    fg_timers_set(&shaper->timers, &sender->timer, fg_max(next, shaper->now));
}

/* Writes one record at most. */
static void serve(fg_shaper *shaper, host *sender)
{
    fg_node *agent = sender->agent;
    if (agent->deadline <= shaper->now)
        agent->ops->advance(agent, shaper->now);
    for (unsigned port = 0; port < agent->port_count; port++) {
        fg_packet *packet = fg_node_take(agent, port, shaper->now);
        if (!packet)
            continue;
        if (port == FG_AGENT_FABRIC) {
            count_flowlet(shaper, &packet->headers);
            if (shaper->output && !wrapper_of(shaper, packet)->stand_in)
                write_packet(shaper, packet);
        }
        fg_pool_give(shaper->pool, packet);
    }
    schedule(shaper, sender);
}

static host *find_host(const fg_shaper *shaper, const fg_address *address)
{
    return fg_table_find(&shaper->hosts, &(fg_key){.src = *address});
}

static bool give(fg_shaper *shaper, host *to, unsigned port, const fg_record *record)
{
    uint32_t front = record->raw_stored - (record->stored - record->headers.network);
    if (record->stored > FG_FRAME_ROOM || front > WRAPPER_ROOM)
        return false;
    fg_packet *packet = fg_packet_from(shaper->pool, record->frame, record->stored, record->length);
    if (!packet)
        return false;
    wrapper *kept = wrapper_of(shaper, packet);
    kept->stand_in = false;
    kept->size = front;
    kept->raw_length = record->raw_length;
    memcpy(kept->bytes, record->raw, front);
    if (port == FG_AGENT_FABRIC)
        fg_roce_set_flags(packet, fg_bth_flags(packet) | FG_BTH_RESEQUENCES);
    fg_node_receive(to->agent, port, packet, shaper->now);
    schedule(shaper, to);
    return true;
}

static void give_stand_in(fg_shaper *shaper)
{
    fg_packet *packet = fg_stand_ins_take(&shaper->stand_ins);
    if (!packet)
        return;
    host *sender = find_host(shaper, &packet->headers.src);
    if (!sender) { /* the file changed after its survey */
        fg_pool_give(shaper->pool, packet);
        return;
    }
    wrapper_of(shaper, packet)->stand_in = true;
    fg_node_receive(sender->agent, FG_AGENT_HOST, packet, shaper->now);
    schedule(shaper, sender);
}

static void write_record(fg_shaper *shaper, const fg_record *record)
{
    if (shaper->output)
        memcpy(fg_tap_append(shaper->output, shaper->now, record->raw_stored, record->raw_length),
               record->raw, record->raw_stored);
}

static void deliver(fg_shaper *shaper, const fg_record *record)
{
    const fg_headers *headers = &record->headers;
    if (fg_record_is_between_agents(record)) {
        write_record(shaper, record);
        return;
    }
    host *receiver = headers->kind > FG_KIND_DATA ? find_host(shaper, &headers->dst) : NULL;
    if (receiver)
        give(shaper, receiver, FG_AGENT_FABRIC, record);
    host *sender = fg_is_roce(headers) ? find_host(shaper, &headers->src) : NULL;
    if (sender && give(shaper, sender, FG_AGENT_HOST, record))
        return;
    shaper->totals.unheld += sender != NULL;
    count_flowlet(shaper, headers);
    write_record(shaper, record);
}

static void offer(fg_shaper *shaper, const fg_record *read)
{
    fg_record *record = &shaper->record;
    *record = *read;
    shaper->waiting = true;
    record->time %= PCAP_ERA; /* as it will be written; an agent's sums need the room too */
    shaper->totals.backward += record->time < shaper->now;
    shaper->totals.furthest_back = fg_max(shaper->totals.furthest_back, shaper->now - record->time);
    if (!shaper->keep_link) {
        record->raw = record->frame;
        record->raw_stored = record->stored;
        record->raw_length = record->length;
    }
}

static fg_time next_due(const fg_shaper *shaper)
{
    return fg_min(shaper->timers.next, shaper->stand_ins.timers.next);
}

/* Does what comes next, which sends one packet at most. `number` is that of the waiting record. */
static void step(fg_shaper *shaper, uint64_t number)
{
    fg_time arrival = shaper->waiting ? fg_max(shaper->record.time, shaper->now) : FG_NEVER;
    shaper->now = fg_min(next_due(shaper), arrival);
    if (shaper->timers.next == shaper->now) {
        serve(shaper, FG_CONTAINER(fg_timers_pop(&shaper->timers, shaper->now), host, timer));
    } else if (shaper->stand_ins.timers.next == shaper->now) {
        give_stand_in(shaper);
    } else {
        deliver(shaper, &shaper->record);
        if (shaper->record.headers.kind == FG_KIND_DATA)
            fg_stand_ins_follow(&shaper->stand_ins, &shaper->record, number, shaper->now);
        shaper->waiting = false;
    }
}

bool fg_shaper_run(fg_shaper *const *shapers, unsigned count, fg_reader *reader, bool ended)
{
    /* A round takes one step of each shaper, so no agent's log of cuts overflows in one call. */
    for (int rounds = 0; rounds < FG_CUT_LOG; rounds++) {
        bool waiting = false, stepped = false;
        for (unsigned index = 0; index < count; index++) {
            const fg_tap *output = shapers[index]->output;
            if (output && output->size - output->used < LARGEST_RECORD)
                return true;
            waiting |= shapers[index]->waiting;
        }
        fg_record record;
        bool read = !waiting && fg_reader_next(reader, &record);
        bool draining = ended && !waiting && !read;
        for (unsigned index = 0; index < count; index++) {
            fg_shaper *shaper = shapers[index];
            if (read)
                offer(shaper, &record);
            if (shaper->waiting ||
                (draining && shaper->pool->in_use && next_due(shaper) != FG_NEVER)) {
                step(shaper, reader->totals.packets);
                stepped = true;
            }
        }
        if (!stepped)
            return false;
    }
    return true;
}

fg_shaper *fg_shaper_new(fg_pool *pool, fg_node **agents, const fg_address *hosts, uint32_t count,
                         fg_tap *output, bool keep_link, fg_time timeout, const fg_survey *survey)
{
    fg_shaper *shaper = calloc(1, sizeof *shaper);
    if (!shaper)
        return NULL;
    *shaper =
        (fg_shaper){.pool = pool, .output = output, .keep_link = keep_link, .timeout = timeout};
    shaper->wrappers = malloc(pool->capacity * sizeof *shaper->wrappers);
    if (!shaper->wrappers || !fg_stand_ins_init(&shaper->stand_ins, pool, survey) ||
        !fg_timers_init(&shaper->timers, count) ||
        !fg_table_init(&shaper->flows, FG_SURVEY_MAX_FLOWS, sizeof(fg_entry), FG_NEVER) ||
        !fg_table_init(&shaper->hosts, count + 1, sizeof(host), FG_NEVER)) {
        fg_shaper_free(shaper);
        return NULL;
    }
    for (uint32_t index = 0; index < count; index++) {
        host *added = fg_table_add(&shaper->hosts, &(fg_key){.src = hosts[index]}, 0);
        added->agent = agents[index];
        fg_agent_set_open_loop(added->agent);
    }
    return shaper;
}

void fg_shaper_free(fg_shaper *shaper)
{
    fg_table_destroy(&shaper->hosts);
    fg_table_destroy(&shaper->flows);
    fg_timers_destroy(&shaper->timers);
    fg_stand_ins_destroy(&shaper->stand_ins);
    free(shaper->wrappers);
    free(shaper);
}

uint32_t fg_shaper_take_cutters(fg_shaper *shaper, uint32_t *indices)
{
    uint32_t count = 0;
    for (uint32_t index = 0; index < shaper->hosts.count; index++) {
        host *sender = (host *)fg_table_at(&shaper->hosts, index);
        uint64_t cuts = fg_agent_get_stats(sender->agent)->gaps_injected;
        if (cuts != sender->cuts_reported)
            indices[count++] = index;
        sender->cuts_reported = cuts;
    }
    return count;
}

const fg_shaper_totals *fg_shaper_get_totals(const fg_shaper *shaper)
{
    return &shaper->totals;
}
