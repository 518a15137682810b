#include "testbed/capture/survey.h"

#include <stdlib.h>

#include "native/packet/pfc.h"
#include "testbed/capture/core/flows.h"
#include "testbed/capture/core/forms.h"

static fg_seen_host *note_sender(fg_survey *survey, const fg_record *record)
{
    fg_key key = {.src = record->headers.src};
    fg_seen_host *sender = fg_table_find(&survey->hosts, &key);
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

/* `number` is the record's in the capture. False if there is no room for another flow. */
static bool take_record(fg_survey *survey, const fg_record *record, uint64_t number)
{
    fg_survey_totals *totals = &survey->totals;
    const fg_headers *headers = &record->headers;
    if (!fg_is_roce(headers)) {
        if (headers->kind == FG_KIND_PFC)
            take_pause(totals, record);
        fg_tcp_take(&survey->tcp, record);
        return true;
    }
    totals->earliest = fg_min(totals->earliest, record->time);
    totals->latest = fg_max(totals->latest, record->time);
    if (survey->check_icrc)
        check_icrc(totals, record, number);
    if (fg_record_is_between_agents(record)) {
        totals->agent_messages++;
        return true;
    }
    fg_seen_host *sender = note_sender(survey, record);
    if (!sender ||
        (headers->kind == FG_KIND_DATA && !fg_survey_take_data(survey, sender, record, number)))
        return false;
    if (headers->kind == FG_KIND_ACK)
        fg_survey_take_ack(survey, record);
    totals->cnps += headers->kind == FG_KIND_CNP && fg_record_is(record, fg_is_cnp);
    return true;
}

bool fg_survey_read(fg_survey *const *surveys, unsigned count, fg_reader *reader)
{
    for (fg_record record; fg_reader_next(reader, &record);)
        for (unsigned index = 0; index < count; index++)
            if (!take_record(surveys[index], &record, reader->totals.packets))
                return false;
    return true;
}

static int by_packet(const void *a, const void *b)
{
    const fg_missing_run *left = a, *right = b;
    return (left->after_packet > right->after_packet) - (left->after_packet < right->after_packet);
}

bool fg_survey_finish(fg_survey *survey)
{
    for (uint32_t index = 0; index < survey->flows.count; index++) {
        fg_seen_flow *flow = fg_table_at(&survey->flows, index);
        fg_survey_end_sequence(survey, flow, &flow->requests);
        fg_survey_end_sequence(survey, flow, &flow->responses);
        fg_survey_end_flowlet(flow, flow->survey.bytes);
    }
    if (survey->missing)
        qsort(survey->missing, survey->missing_count, sizeof *survey->missing, by_packet);
    fg_tcp_finish(&survey->tcp);
    return !survey->out_of_memory && !survey->tcp.out_of_memory;
}

fg_survey *fg_survey_new(fg_time timeout, bool check_icrc, bool keep_missing)
{
    fg_survey *survey = calloc(1, sizeof *survey);
    if (!survey)
        return NULL;
    *survey = (fg_survey){timeout, check_icrc, keep_missing, .totals.earliest = FG_NEVER,
                          .tcp.timeout = timeout};
    if (!fg_table_init(&survey->flows, FG_SURVEY_MAX_FLOWS, sizeof(fg_seen_flow), FG_NEVER) ||
        !fg_table_init(&survey->hosts, FG_SURVEY_MAX_FLOWS, sizeof(fg_seen_host), FG_NEVER) ||
        !fg_table_init(&survey->tuples, FG_SURVEY_MAX_FLOWS, sizeof(fg_seen_tuple), FG_NEVER) ||
        !fg_table_init(&survey->ack_streams, FG_SURVEY_MAX_FLOWS, sizeof(fg_ack_stream),
                       FG_NEVER) ||
        !fg_table_init(&survey->pairs, FG_SURVEY_MAX_FLOWS, sizeof(fg_host_pair), FG_NEVER)) {
        fg_survey_free(survey);
        return NULL;
    }
    return survey;
}

void fg_survey_free(fg_survey *survey)
{
    for (uint32_t index = 0; index < survey->flows.count; index++) {
        fg_seen_flow *flow = fg_table_at(&survey->flows, index);
        free(flow->gaps.histogram);
        fg_sequence_reset(&flow->requests);
        fg_sequence_reset(&flow->responses);
    }
    fg_tcp_destroy(&survey->tcp);
    free(survey->missing);
    fg_table_destroy(&survey->ack_streams);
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
    return index < flows->count ? &((fg_seen_flow *)fg_table_at(flows, index))->survey : NULL;
}

const fg_tcp_totals *fg_survey_tcp_totals(const fg_survey *survey)
{
    return &survey->tcp.totals;
}

const fg_tcp_flow_survey *fg_survey_tcp_flow(const fg_survey *survey, uint32_t index)
{
    const fg_table *flows = &survey->tcp.flows;
    return index < flows->count ? &((fg_seen_tcp_flow *)fg_table_at(flows, index))->survey : NULL;
}

const uint64_t *fg_survey_tcp_gaps(fg_survey *survey, uint32_t index)
{
    const fg_seen_tcp_flow *flow = fg_table_at(&survey->tcp.flows, index);
    return fg_gap_counts_histogram(&flow->gaps, survey->scratch);
}

const fg_host_survey *fg_survey_host(const fg_survey *survey, uint32_t index)
{
    const fg_table *hosts = &survey->hosts;
    return index < hosts->count ? &((fg_seen_host *)fg_table_at(hosts, index))->survey : NULL;
}

const fg_missing_run *fg_survey_missing_runs(const fg_survey *survey, size_t *count)
{
    *count = survey->missing_count;
    return survey->missing;
}
