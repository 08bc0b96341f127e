/* SPDX-License-Identifier: Apache-2.0 */
#include "table.h"

#include <stdlib.h>
#include <string.h>

#include "core/hash.h"

enum { FEWEST_BUCKETS = 64 };

bool buffer_grow(struct buffer *buffer, size_t size) {
    size_t capacity = 2 * (buffer->size + size);
    char *start = realloc(buffer->start, capacity);
    if (!start) {
        buffer->is_out_of_memory = true;
        return false;
    }
    buffer->start = start;
    buffer->capacity = capacity;
    return true;
}

static struct entry **bucket_of(const struct table *table, uint64_t hash) {
    return &table->buckets[hash & (table->bucket_count - 1)];
}

static void put_in_bucket(struct table *table, struct entry *entry) {
    entry->link = bucket_of(table, entry->hash);
    entry->next = *entry->link;
    if (entry->next)
        entry->next->link = &entry->next;
    *entry->link = entry;
}

static void put_last(struct table *table, struct entry *entry) {
    entry->older = table->newest;
    entry->newer = NULL;
    *(table->newest ? &table->newest->newer : &table->oldest) = entry;
    table->newest = entry;
}

static void take_from_order(struct table *table, struct entry *entry) {
    *(entry->older ? &entry->older->newer : &table->oldest) = entry->newer;
    *(entry->newer ? &entry->newer->older : &table->newest) = entry->older;
}

static bool grow(struct table *table) {
    size_t count = table->bucket_count ? 2 * table->bucket_count : FEWEST_BUCKETS;
    struct entry **buckets = calloc(count, sizeof(*buckets));
    if (!buckets)
        return false;
    free(table->buckets);
    table->buckets = buckets;
    table->bucket_count = count;
    for (struct entry *entry = table->oldest; entry; entry = entry->newer)
        put_in_bucket(table, entry);
    return true;
}

void *table_find(const struct table *table, struct text key) {
    if (!table->count)
        return NULL;
    uint64_t hash = xp_hash(key.start, key.size);
    for (struct entry *entry = *bucket_of(table, hash); entry; entry = entry->next) {
        if (entry->hash == hash && entry->key.size == key.size &&
            memcmp(entry->key.start, key.start, key.size) == 0)
            return entry;
    }
    return NULL;
}

void *table_add(struct table *table, struct text key, size_t size) {
    if (table->count >= table->bucket_count && !grow(table))
        return NULL;
    char *bytes = malloc(size + key.size);
    if (!bytes)
        return NULL;
    memset(bytes + sizeof(struct entry), 0, size - sizeof(struct entry));
    struct entry *entry = (struct entry *)bytes;
    *entry = (struct entry){
        .hash = xp_hash(key.start, key.size),
        .key = {memcpy(bytes + size, key.start, key.size), key.size},
    };
    put_in_bucket(table, entry);
    put_last(table, entry);
    table->count++;
    table_charge(table, entry, (int64_t)(size + key.size));
    return entry;
}

void table_charge(struct table *table, struct entry *entry, int64_t bytes) {
    entry->bytes += (uint64_t)bytes;
    table->bytes += (uint64_t)bytes;
}

void table_renew(struct table *table, struct entry *entry) {
    take_from_order(table, entry);
    put_last(table, entry);
}

void table_remove(struct table *table, struct entry *entry) {
    *entry->link = entry->next;
    if (entry->next)
        entry->next->link = entry->link;
    take_from_order(table, entry);
    table->count--;
    table->bytes -= entry->bytes;
    free(entry);
}

void table_clear(struct table *table) {
    while (table->oldest)
        table_remove(table, table->oldest);
    free(table->buckets);
    *table = (struct table){0};
}
