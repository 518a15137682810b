#include "native/packet/table.h"

#include <assert.h>

#include "native/packet/memory.h"

/* How many entries to look at for an idle one, with and without room to grow. */
enum {
    IDLE_SEARCH_WITH_ROOM = 4,
    IDLE_SEARCH_WHEN_FULL = 64,
};

/* The table is kept sparse, because a chain of two costs a mispredicted branch and a cache miss.
 * Beyond a page of buckets it is half as sparse, as then the buckets crowd the cache themselves. */
enum {
    BUCKETS_PER_ENTRY = 8,
    PAGE_OF_BUCKETS = 1024,
};

static void chain(fg_table *table, fg_entry *entry)
{
    fg_place *bucket = &table->buckets[fg_table_bucket(table, &entry->key)];
    entry->chain = *bucket;
    *bucket = (fg_place)((uint64_t *)entry - (uint64_t *)table->entries + 1);
}

static void rehash(fg_table *table, uint32_t bucket_count)
{
    assert(bucket_count && !(bucket_count & (bucket_count - 1)));
    table->bucket_count = bucket_count;
    memset(table->buckets, 0, bucket_count * sizeof *table->buckets);
    for (uint32_t index = 0; index < table->count; index++)
        chain(table, fg_table_at(table, index));
}

bool fg_table_init(fg_table *table, uint32_t capacity, size_t entry_size, fg_time keep)
{
    assert(entry_size >= sizeof(fg_entry) && entry_size % sizeof(uint64_t) == 0);
    *table = (fg_table){.entry_size = entry_size, .capacity = capacity, .keep = keep};
    table->buckets = fg_reserve(2 * BUCKETS_PER_ENTRY * (size_t)capacity * sizeof *table->buckets);
    table->entries = fg_reserve(capacity * entry_size);
    if (!table->buckets || !table->entries || capacity * entry_size / sizeof(uint64_t) > UINT32_MAX)
        return false;
    table->bucket_count = BUCKETS_PER_ENTRY;
    return true;
}

void fg_table_destroy(fg_table *table)
{
    fg_release(table->buckets);
    fg_release(table->entries);
}

static fg_entry *reclaim_idle_entry(fg_table *table, fg_time now)
{
    int64_t tries = table->count < table->capacity ? IDLE_SEARCH_WITH_ROOM : IDLE_SEARCH_WHEN_FULL;
    for (tries = fg_min(tries, table->count); tries > 0; tries--) {
        table->hand = table->hand + 1 < table->count ? table->hand + 1 : 0;
        fg_entry *entry = fg_table_at(table, table->hand);
        if (entry->pins || now - entry->used <= table->keep)
            continue;
        fg_place *link = &table->buckets[fg_table_bucket(table, &entry->key)];
        while (fg_table_entry(table, *link) != entry)
            link = &fg_table_entry(table, *link)->chain;
        *link = entry->chain;
        if (table->forget)
            table->forget(entry);
        return entry;
    }
    return NULL;
}

static fg_entry *append_entry(fg_table *table)
{
    if (table->count == table->capacity)
        return NULL;
    uint32_t each = BUCKETS_PER_ENTRY >> (table->bucket_count > PAGE_OF_BUCKETS);
    if (each * table->count >= table->bucket_count)
        rehash(table, 2 * table->bucket_count);
    return fg_table_at(table, table->count++);
}

void *fg_table_add(fg_table *table, const fg_key *key, fg_time now)
{
    assert(!fg_table_find(table, key));
    fg_entry *entry = reclaim_idle_entry(table, now);
    if (!entry && !(entry = append_entry(table)))
        return NULL;
    memset(entry, 0, table->entry_size);
    *entry = (fg_entry){.key = *key, .used = now};
    chain(table, entry);
    return entry;
}
