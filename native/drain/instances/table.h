/* SPDX-License-Identifier: Apache-2.0 */
/* Defines a hash table that also knows the order of its entries and the memory that they take, so
 * that its owner can give up the oldest. It defines texts and buffers too, of which keys are made.
 */
#ifndef XPROBE_TABLE_H
#define XPROBE_TABLE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* Points to bytes that something else owns. */
struct text {
    const char *start;
    uint32_t size;
};

/* Holds bytes that are being put together. It starts as zeros. */
struct buffer {
    char *start;
    size_t size;
    size_t capacity;
    bool is_out_of_memory; /* Something could not be added. This is never taken back. */
};

/* Makes room for `size` more bytes. Returns false if memory is short. */
bool buffer_grow(struct buffer *buffer, size_t size);

static inline void buffer_add(struct buffer *buffer, const void *bytes, size_t size) {
    if (!size || (buffer->size + size > buffer->capacity && !buffer_grow(buffer, size)))
        return;
    memcpy(buffer->start + buffer->size, bytes, size);
    buffer->size += size;
}

static inline struct text buffer_text(const struct buffer *buffer) {
    return (struct text){buffer->start, (uint32_t)buffer->size};
}

/* Whatever a table holds starts with this. */
struct entry {
    struct entry *next, **link; /* These chain a bucket, newest first. */
    struct entry *older, *newer;
    uint64_t hash;
    struct text key;
    uint64_t bytes;
};

/* It starts as zeros. Several entries may have one key. */
struct table {
    struct entry **buckets;
    size_t bucket_count;
    size_t count;
    size_t bytes;
    struct entry *oldest, *newest;
};

/* Returns the newest entry with a key, or NULL. */
void *table_find(const struct table *table, struct text key);
/* Adds an entry of `size` zeroed bytes, with a copy of the key. Returns NULL if memory is short. */
void *table_add(struct table *table, struct text key, size_t size);
/* Counts memory that an entry holds on to. A negative amount takes that back. */
void table_charge(struct table *table, struct entry *entry, int64_t bytes);
/* Makes an entry the newest. No other entry may have its key. */
void table_renew(struct table *table, struct entry *entry);
/* Removes and frees an entry. */
void table_remove(struct table *table, struct entry *entry);
/* Frees every entry, and leaves the table as it started. */
void table_clear(struct table *table);

#endif
