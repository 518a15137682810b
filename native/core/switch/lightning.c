/* Lightning at the switch that drops. The design is in lightning.h. */
#include "core/switch/lightning.h"

#include <stdlib.h>

enum {
    REPEAT_NOTICE_EVERY = 32, /* filtered packets */
};

typedef struct {
    fg_entry entry;
    uint32_t psn, filtered;
    uint8_t pass;
    bool open;
} hole;

fg_lightning *fg_lightning_new(uint32_t flows)
{
    fg_lightning *lightning = calloc(1, sizeof *lightning);
    if (lightning && fg_leaf_init(lightning, flows) &&
        fg_table_init(&lightning->holes, flows, sizeof(hole), 0))
        return lightning;
    fg_lightning_free(lightning);
    return NULL;
}

void fg_lightning_free(fg_lightning *lightning)
{
    if (!lightning)
        return;
    fg_table_destroy(&lightning->senders);
    fg_pairings_destroy(&lightning->pairings);
    fg_table_destroy(&lightning->holes);
    free(lightning);
}

static void send_notice(fg_switch *sw, const fg_transit *transit, uint32_t psn)
{
    fg_tag tag = fg_tag_blank();
    tag.flags = FG_TAG_NOTICE;
    tag.pass = transit->tag.pass;
    uint16_t source_port = (uint16_t)fg_random(&sw->random); /* a repeat may take a better path */
    sw->stats.notices += fg_switch_send_back(sw, transit, source_port, psn, 0, tag);
}

bool fg_lightning_admits(fg_switch *sw, fg_transit *transit)
{
    if (transit->from_host)
        return fg_leaf_admits(sw, transit);
    if (!(transit->tag.flags & FG_TAG_COVERED) || !sw->lightning->holes.count)
        return true;
    const fg_headers *headers = &transit->packet->headers;
    fg_key key = fg_flow_key(headers);
    hole *gap = fg_table_find(&sw->lightning->holes, &key);
    if (!gap)
        return true;
    gap->open &= gap->pass == transit->tag.pass;
    if (!gap->open || fg_psn_ahead(headers->psn, gap->psn) <= 0)
        return true;
    gap->entry.used = transit->now;
    if (++gap->filtered % REPEAT_NOTICE_EVERY == 0)
        send_notice(sw, transit, gap->psn);
    return false;
}

void fg_lightning_dropped(fg_switch *sw, const fg_transit *transit)
{
    if (!(transit->tag.flags & FG_TAG_COVERED))
        return;
    const fg_headers *headers = &transit->packet->headers;
    fg_key key = fg_flow_key(headers);
    if (transit->from_host) {
        fg_leaf_hears_of_loss(sw, &key, headers->psn, transit->tag.pass, transit->now);
        return;
    }
    sw->lightning->holes.keep = fg_lightning_keep(sw);
    hole *gap = fg_table_use(&sw->lightning->holes, &key, transit->now);
    if (gap)
        *gap = (hole){gap->entry, .psn = headers->psn, .pass = transit->tag.pass, .open = true};
    else
        sw->stats.table_full++;
    send_notice(sw, transit, headers->psn);
}
