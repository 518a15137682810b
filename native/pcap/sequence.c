#include "pcap/sequence.h"

#include "core/roce.h"
#include "core/util.h"

typedef struct {
    uint64_t address;
    uint32_t length;
} read_request;

/* All zeros unless this is an RC READ request that was captured up to the end of its RETH. */
static read_request read_asked(const fg_record *record)
{
    uint32_t body = fg_roce_body(&record->headers);
    if (record->headers.opcode != FG_OP_READ_REQUEST || record->stored < body + FG_RETH_BYTES)
        return (read_request){0};
    const uint8_t *reth = record->frame + body;
    return (read_request){(uint64_t)fg_get32(reth) << 32 | fg_get32(reth + 4), fg_get32(reth + 12)};
}

/* A READ that is retried asks only for what is still missing, under that part's own PSN. */
static bool resumes_read(const fg_sequence *sequence, read_request asked, int32_t ahead)
{
    uint64_t done = asked.address - sequence->read_address;
    if (!asked.length || done + asked.length != sequence->read_length)
        return false;
    for (uint64_t mtu = FG_LEAST_MTU; mtu <= FG_MOST_MTU; mtu *= 2)
        if (mtu >= sequence->least_mtu && done == mtu * (uint64_t)ahead)
            return true;
    return false;
}

static void move_on(fg_sequence *sequence, uint32_t psn, int32_t ahead)
{
    /* A READ request stands for one PSN per response, so none is missing behind it. */
    bool missing = !sequence->reading;
    if (ahead >= FG_MARKS)
        memset(&sequence->missing, missing ? 0xff : 0, sizeof sequence->missing);
    else
        while (--ahead)
            fg_marks_put(&sequence->missing, psn - (uint32_t)ahead, missing);
    fg_marks_put(&sequence->missing, psn, false);
}

enum fg_novelty fg_sequence_follow(fg_sequence *sequence, const fg_record *record)
{
    uint32_t psn = record->headers.psn;
    int32_t ahead = fg_psn_ahead(psn, sequence->highest);
    read_request asked = read_asked(record);
    if (!sequence->started || ahead < -FG_MAX_IN_FLIGHT) {
        *sequence = (fg_sequence){.started = true};
        ahead = FG_MARKS;
    } else if (ahead <= 0) {
        bool late = ahead > -FG_MARKS && fg_marks_get(&sequence->missing, psn);
        if (late)
            fg_marks_put(&sequence->missing, psn, false);
        return late ? FG_PSN_LATE : FG_PSN_AGAIN;
    } else if (resumes_read(sequence, asked, ahead)) {
        return FG_PSN_AGAIN;
    }
    sequence->least_mtu =
        (uint32_t)fg_max(sequence->least_mtu, sequence->read_length / (uint32_t)ahead);
    move_on(sequence, psn, ahead);
    sequence->highest = psn;
    sequence->reading = (record->headers.opcode & FG_OPERATION_MASK) == FG_OP_READ_REQUEST;
    sequence->read_address = asked.address;
    sequence->read_length = asked.length;
    return FG_PSN_NEW;
}
