#include "core/pairing.h"

enum {
    MAX_CANDIDATES = 4096,
    ADDRESSES_KEPT_LONGER = 64, /* what their owner learnt of them serves the next flow */
};

bool fg_pairings_init(fg_pairings *pairings, uint32_t flows, size_t address_pair_size, fg_time keep)
{
    fg_time longer = ADDRESSES_KEPT_LONGER * fg_min(keep, FG_NEVER / ADDRESSES_KEPT_LONGER);
    return fg_table_init(&pairings->addresses, flows, address_pair_size, longer) &&
           fg_table_init(&pairings->ways_back, flows, sizeof(fg_way_back), keep);
}

void fg_pairings_destroy(fg_pairings *pairings)
{
    fg_table_destroy(&pairings->addresses);
    fg_table_destroy(&pairings->ways_back);
}

bool fg_pairing_start(fg_pairings *pairings, fg_pairing *pairing, const fg_key *flow, uint32_t psn,
                      fg_time now)
{
    fg_key key = {flow->src, flow->dst, 0};
    fg_address_pair *addresses = fg_table_use(&pairings->addresses, &key, now);
    if (!addresses)
        return false;
    if (!fg_list_is_linked(&addresses->unpaired))
        fg_list_init(&addresses->unpaired);
    fg_list_append(&addresses->unpaired, &pairing->unpaired);
    addresses->entry.pins++;
    pairing->addresses = addresses;
    pairing->acked = pairing->highest = fg_psn_add(psn, -1);
    return true;
}

static void unpair(fg_pairing *pairing)
{
    ((fg_way_back *)pairing->way_back)->pairing = NULL;
    pairing->way_back->pins--;
    pairing->way_back = NULL;
    fg_list_append(&pairing->addresses->unpaired, &pairing->unpaired);
}

void fg_pairing_end(fg_pairing *pairing)
{
    if (pairing->way_back)
        unpair(pairing);
    fg_list_remove(&pairing->unpaired);
    if (pairing->addresses)
        pairing->addresses->entry.pins--;
    *pairing = (fg_pairing){0};
}

/* A receiver that has nothing new to confirm repeats `acked`. */
static bool fits(const fg_pairing *pairing, uint32_t psn)
{
    return fg_psn_ahead(psn, pairing->acked) >= 0 && fg_psn_ahead(psn, pairing->highest) <= 0;
}

static fg_pairing *only_fit(fg_address_pair *addresses, uint32_t psn)
{
    fg_pairing *found = NULL;
    fg_list *link = addresses->unpaired.next;
    for (unsigned tried = 0; link != &addresses->unpaired; link = link->next, tried++) {
        fg_pairing *pairing = FG_CONTAINER(link, fg_pairing, unpaired);
        if (tried == MAX_CANDIDATES || (found && fits(pairing, psn)))
            return NULL;
        if (fits(pairing, psn))
            found = pairing;
    }
    return found;
}

static fg_pairing *pair(fg_pairings *pairings, const fg_key *key, uint32_t psn, fg_time now)
{
    fg_key forward = {key->dst, key->src, 0};
    fg_address_pair *addresses = fg_table_find(&pairings->addresses, &forward);
    fg_pairing *pairing = addresses ? only_fit(addresses, psn) : NULL;
    fg_way_back *way = pairing ? fg_table_use(&pairings->ways_back, key, now) : NULL;
    if (!way)
        return NULL;
    fg_list_remove(&pairing->unpaired);
    pairing->way_back = &way->entry;
    way->entry.pins++;
    return way->pairing = pairing;
}

fg_pairing *fg_pairing_find(fg_pairings *pairings, const fg_headers *headers, fg_time now)
{
    fg_key key = fg_flow_key(headers);
    fg_way_back *way = fg_table_find(&pairings->ways_back, &key);
    fg_pairing *pairing = way ? way->pairing : NULL;
    if (pairing && fg_pairing_is_near(pairing, headers->psn))
        return pairing;
    if (pairing)
        unpair(pairing);
    return pair(pairings, &key, headers->psn, now);
}
