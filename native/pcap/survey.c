#include "flowgap/survey.h"

#include <stdlib.h>

#include "core/histogram.h"
#include "core/pfc.h"
#include "core/roce.h"
#include "core/table.h"
#include "pcap/forms.h"
#include "pcap/sequence.h"

_Static_assert(FG_SURVEY_GAP_BUCKETS == FG_HISTOGRAM_BUCKETS(FG_SURVEY_GAP_BITS), "");

enum {
    FEW_GAPS = 32,       /* most flows are short, and their gaps take less room than a histogram */
    NAK_REACH = 1 << 16, /* how far from a flow's highest PSN its NAKs can be */
    NAK_SEARCH = 256,    /* how many of a pair of hosts' flows to try */
};

typedef struct {
    fg_entry entry; /* `used` is its latest timestamp */
    uint64_t flowlet;
} five_tuple;

typedef struct flow {
    fg_entry entry; /* `used` is its latest timestamp */
    fg_flow_survey survey;
    uint32_t last_psn;
    five_tuple *tuple;
    uint64_t flowlet, flowlet_bytes; /* the switch's, which its latest packet was in */
    struct flow *older;              /* between the same two hosts */
    fg_sequence requests, responses;
    uint64_t *histogram;
    uint16_t first_buckets[FEW_GAPS]; /* until there is a histogram */
} flow;

typedef struct {
    fg_entry entry;
    fg_host_survey survey;
    uint32_t last_length;
} host;

typedef struct {
    fg_entry entry;
    flow *newest;
} host_pair;

struct fg_survey {
    fg_time timeout;
    bool check_icrc;
    fg_survey_totals totals;
    fg_table flows, hosts, pairs, tuples;
    uint64_t flowlets; /* numbers those of all the tuples */
    uint64_t scratch[FG_SURVEY_GAP_BUCKETS];
};

static host *note_sender(fg_survey *survey, const fg_record *record)
{
    fg_key key = {.src = record->headers.src};
    host *sender = fg_table_find(&survey->hosts, &key);
    if (sender) {
        double gap = (double)fg_max(record->time - sender->entry.used, 0);
        if (sender->last_length * 8e9 > sender->survey.peak_rate * gap)
            sender->survey.peak_rate = sender->last_length * 8e9 / gap;
    } else if ((sender = fg_table_add(&survey->hosts, &key, record->time))) {
        sender->survey.address = key.src;
    } else {
        return NULL;
    }
    sender->entry.used = fg_max(sender->entry.used, record->time);
    sender->last_length = record->length;
    return sender;
}

static flow *add_flow(fg_survey *survey, const fg_key *key, fg_time now)
{
    flow *added = fg_table_add(&survey->flows, key, now);
    if (!added)
        return NULL;
    added->survey = (fg_flow_survey){
        .src = key->src, .dst = key->dst, .qp = (uint32_t)key->id, .flowlets = 1, .first = now};
    host_pair *pair = fg_table_use(&survey->pairs, &(fg_key){key->src, key->dst, 0}, now);
    added->older = pair->newest;
    return pair->newest = added;
}

static fg_time common_divisor(fg_time a, fg_time b)
{
    return b ? common_divisor(b, a % b) : a;
}

static void add_first_gaps(const flow *from, uint64_t *histogram)
{
    for (uint64_t gap = 0; gap < from->survey.data_packets - 1; gap++)
        histogram[from->first_buckets[gap]]++;
}

static bool count_gap(fg_survey *survey, flow *in, fg_time gap)
{
    fg_survey_totals *totals = &survey->totals;
    totals->backward_gaps += gap < 0;
    totals->zero_gaps += gap == 0;
    gap = fg_max(gap, 0);
    if (totals->tick != 1)
        totals->tick = common_divisor(gap, totals->tick);

    fg_flow_survey *counts = &in->survey;
    uint64_t earlier = counts->data_packets - 1;
    counts->shortest_gap = earlier ? fg_min(counts->shortest_gap, gap) : gap;
    counts->longest_gap = fg_max(counts->longest_gap, gap);
    counts->flowlets += gap > survey->timeout;
    if (earlier == FEW_GAPS) {
        if (!(in->histogram = calloc(FG_SURVEY_GAP_BUCKETS, sizeof *in->histogram)))
            return false;
        add_first_gaps(in, in->histogram);
    }
    unsigned bucket = fg_histogram_bucket(gap, FG_SURVEY_GAP_BITS);
    if (in->histogram)
        in->histogram[bucket]++;
    else
        in->first_buckets[earlier] = (uint16_t)bucket;
    return true;
}

/* The number of the flowlet that a switch would put the packet in. Past the limit on tuples, each
 * flow has its tuple to itself. */
static uint64_t switch_flowlet(fg_survey *survey, flow *in, const fg_record *record, bool moved)
{
    if (moved) {
        fg_key key = fg_tuple_key(&record->headers);
        if (!(in->tuple = fg_table_find(&survey->tuples, &key)))
            in->tuple = fg_table_add(&survey->tuples, &key, record->time);
    }
    five_tuple own = {.entry.used = in->survey.last, .flowlet = moved ? 0 : in->flowlet};
    five_tuple *tuple = in->tuple ? in->tuple : &own;
    if (!tuple->flowlet || record->time - tuple->entry.used > survey->timeout)
        tuple->flowlet = ++survey->flowlets;
    tuple->entry.used = fg_max(tuple->entry.used, record->time);
    return tuple->flowlet;
}

static void count_packet(fg_survey *survey, flow *in, const fg_record *record)
{
    const fg_headers *headers = &record->headers;
    fg_flow_survey *counts = &in->survey;
    bool moved = !counts->data_packets || headers->source_port != counts->source_port;
    uint64_t flowlet = switch_flowlet(survey, in, record, moved);
    if (flowlet != in->flowlet) {
        counts->switch_flowlets++;
        in->flowlet = flowlet;
        in->flowlet_bytes = 0;
    }
    if ((in->flowlet_bytes += record->length) > counts->largest_flowlet)
        counts->largest_flowlet = in->flowlet_bytes;
    counts->port_changes += moved && counts->data_packets;
    counts->source_port = headers->source_port;
    counts->first = fg_min(counts->first, record->time);
    counts->last = in->entry.used;
    counts->last_length = record->length;
    counts->data_packets++;
    counts->bytes += record->length;

    uint8_t second = record->frame[headers->network + 1];
    unsigned ecn = (headers->ip_version == 4 ? second : second >> 4) & 3;
    survey->totals.ecn_marks += ecn == FG_ECN_CONGESTED;
    uint8_t flags = record->frame[headers->transport + FG_UDP_BYTES + FG_BTH_FLAGS];
    survey->totals.striped_flowlets += (flags & FG_BTH_WANTS_REPORT) != 0;
}

static bool take_data(fg_survey *survey, host *sender, const fg_record *record)
{
    const fg_headers *headers = &record->headers;
    fg_key key = fg_flow_key(headers);
    flow *found = fg_table_find(&survey->flows, &key);
    if (found) {
        if (!count_gap(survey, found, record->time - found->entry.used))
            return false;
        found->entry.used = fg_max(found->entry.used, record->time);
        survey->totals.repeats += headers->psn == found->last_psn;
    } else if ((found = add_flow(survey, &key, record->time))) {
        sender->survey.flows++;
    } else {
        return false;
    }
    found->last_psn = headers->psn;
    count_packet(survey, found, record);
    if (fg_opcode_is_reliable(headers->opcode)) {
        enum fg_novelty novelty =
            fg_sequence_follow(headers->response ? &found->responses : &found->requests, record);
        found->survey.retransmissions += novelty == FG_PSN_AGAIN;
        found->survey.out_of_order += novelty == FG_PSN_LATE;
    }
    return true;
}

/* A NAK names the sender's QP, which its data packets lack. So it goes to whichever flow in the
 * other direction has come nearest to its PSN. */
static void take_nak(fg_survey *survey, const fg_headers *headers)
{
    survey->totals.naks++;
    host_pair *pair = fg_table_find(&survey->pairs, &(fg_key){headers->dst, headers->src, 0});
    flow *nearest = NULL, *candidate = pair ? pair->newest : NULL;
    int32_t least = NAK_REACH;
    for (int tries = 0; candidate && tries < NAK_SEARCH; tries++, candidate = candidate->older) {
        int32_t distance = abs(fg_psn_ahead(candidate->requests.highest, headers->psn));
        if (candidate->requests.started && distance < least) {
            nearest = candidate;
            least = distance;
        }
    }
    if (nearest)
        nearest->survey.naks++;
}

static void take_pause(fg_survey_totals *totals, const fg_record *record)
{
    const uint8_t *control = record->frame + record->headers.network;
    if (fg_get16(control) == FG_PAUSE_OPCODE) {
        totals->pauses += fg_get16(control + 2) != 0;
        return;
    }
    unsigned paused = 0;
    for (unsigned priority = 0; priority < FG_PRIORITIES; priority++)
        if (fg_get16(control + 4 + 2 * priority))
            paused |= fg_get16(control + 2) & 1u << priority;
    totals->pauses += paused != 0;
    totals->paused_priorities |= (uint8_t)paused;
}

static void check_icrc(fg_survey_totals *totals, const fg_record *record, uint64_t number)
{
    if (record->stored < record->headers.end)
        return;
    totals->icrc_checked++;
    if (!fg_icrc_valid(record->frame, &record->headers) && !totals->icrc_bad++)
        totals->first_bad_icrc = number;
}

bool fg_survey_read(fg_survey *survey, fg_reader *reader)
{
    fg_survey_totals *totals = &survey->totals;
    for (fg_record record; fg_reader_next(reader, &record);) {
        const fg_headers *headers = &record.headers;
        if (headers->kind == FG_KIND_PFC)
            take_pause(totals, &record);
        if (!fg_is_roce(headers))
            continue;
        totals->earliest = fg_min(totals->earliest, record.time);
        totals->latest = fg_max(totals->latest, record.time);
        if (survey->check_icrc)
            check_icrc(totals, &record, reader->totals.packets);
        if (fg_record_is_between_agents(&record)) {
            totals->agent_messages++;
            continue;
        }
        host *sender = note_sender(survey, &record);
        if (!sender || (headers->kind == FG_KIND_DATA && !take_data(survey, sender, &record)))
            return false;
        if (fg_is_nak(headers))
            take_nak(survey, headers);
        totals->rnr_naks += (headers->syndrome & FG_SYNDROME_TYPE) == FG_SYNDROME_RNR;
        totals->cnps += headers->kind == FG_KIND_CNP && fg_record_is(&record, fg_is_cnp);
    }
    return true;
}

fg_survey *fg_survey_new(fg_time timeout, bool check_icrc)
{
    fg_survey *survey = calloc(1, sizeof *survey);
    if (!survey)
        return NULL;
    *survey = (fg_survey){timeout, check_icrc, .totals.earliest = FG_NEVER};
    if (!fg_table_init(&survey->flows, FG_SURVEY_MAX_FLOWS, sizeof(flow), FG_NEVER) ||
        !fg_table_init(&survey->hosts, FG_SURVEY_MAX_FLOWS, sizeof(host), FG_NEVER) ||
        !fg_table_init(&survey->tuples, FG_SURVEY_MAX_FLOWS, sizeof(five_tuple), FG_NEVER) ||
        !fg_table_init(&survey->pairs, FG_SURVEY_MAX_FLOWS, sizeof(host_pair), FG_NEVER)) {
        fg_survey_free(survey);
        return NULL;
    }
    return survey;
}

void fg_survey_free(fg_survey *survey)
{
    for (uint32_t index = 0; index < survey->flows.count; index++)
        free(((flow *)fg_table_at(&survey->flows, index))->histogram);
    fg_table_destroy(&survey->flows);
    fg_table_destroy(&survey->hosts);
    fg_table_destroy(&survey->pairs);
    fg_table_destroy(&survey->tuples);
    free(survey);
}

const fg_survey_totals *fg_survey_get_totals(const fg_survey *survey)
{
    return &survey->totals;
}

const fg_flow_survey *fg_survey_flow(const fg_survey *survey, uint32_t index)
{
    const fg_table *flows = &survey->flows;
    return index < flows->count ? &((flow *)fg_table_at(flows, index))->survey : NULL;
}

const fg_host_survey *fg_survey_host(const fg_survey *survey, uint32_t index)
{
    const fg_table *hosts = &survey->hosts;
    return index < hosts->count ? &((host *)fg_table_at(hosts, index))->survey : NULL;
}

const uint64_t *fg_survey_gaps(fg_survey *survey, uint32_t index)
{
    const flow *wanted = fg_table_at(&survey->flows, index);
    if (wanted->histogram)
        return wanted->histogram;
    memset(survey->scratch, 0, sizeof survey->scratch);
    add_first_gaps(wanted, survey->scratch);
    return survey->scratch;
}
