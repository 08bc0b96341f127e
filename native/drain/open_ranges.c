/* SPDX-License-Identifier: Apache-2.0 */
#include "open_ranges.h"

#include <stdlib.h>
#include <string.h>

#include "core/hash.h"

enum { MOST_BYTES = 128 << 20 };

static uint32_t level_of(const struct item *item) {
    return (uint32_t)item->entry.id;
}

static struct range *unlink_range(struct range **link) {
    struct range *range = *link;
    if (range)
        *link = range->next;
    return range;
}

void open_ranges_release(struct open_ranges *ranges, struct range *range) {
    ranges->bytes -= sizeof(*range) + range->begin.entry.text_bytes;
    free(range->inline_name);
    range->inline_name = NULL;
    range->next = ranges->spare;
    ranges->spare = range;
}

static struct range **bucket_of(struct open_ranges *ranges, const struct item *item) {
    const struct xp_entry *entry = &item->entry;
    if (entry->type == XP_ENTRY_START || entry->type == XP_ENTRY_END)
        return &ranges->started[xp_mix(entry->id) % RANGE_BUCKETS];
    return &ranges->pushed[xp_mix((uint64_t)item->thread << 32 | entry->domain) % RANGE_BUCKETS];
}

/* Discards the pushes of this thread and domain whose pops were dropped. Returns the link to the
 * latest that is left, or NULL if the search is too long. */
static struct range **rewind_stack(struct open_ranges *ranges, const struct item *item) {
    uint32_t still_open = (uint32_t)(item->entry.id >> 32);
    struct range **link = bucket_of(ranges, item);
    for (int passed = 0; passed < LONGEST_SEARCH;) {
        if (*link && ((*link)->begin.thread != item->thread ||
                      (*link)->begin.entry.domain != item->entry.domain)) {
            link = &(*link)->next;
            passed++;
        } else if (*link && level_of(&(*link)->begin) >= still_open) {
            open_ranges_release(ranges, unlink_range(link));
        } else {
            return link;
        }
    }
    return NULL;
}

/* Returns the link to the start of this end, or NULL if the search is too long. */
static struct range **find_start(struct open_ranges *ranges, const struct item *end) {
    struct range **link = bucket_of(ranges, end);
    for (int passed = 0; passed < LONGEST_SEARCH; passed++, link = &(*link)->next)
        if (!*link || (*link)->begin.entry.id == end->entry.id)
            return link;
    return NULL;
}

struct range *open_ranges_add(struct open_ranges *ranges, const struct item *begin) {
    if (begin->entry.type == XP_ENTRY_PUSH)
        rewind_stack(ranges, begin);
    uint32_t text_bytes = begin->entry.text_bytes;
    char *name = text_bytes ? malloc(text_bytes) : NULL;
    struct range *range = NULL;
    if (ranges->bytes < MOST_BYTES && (name || !text_bytes))
        range = ranges->spare ? unlink_range(&ranges->spare) : malloc(sizeof(*range));
    if (!range) {
        free(name);
        ranges->forgotten++;
        return NULL;
    }
    struct range **head = bucket_of(ranges, begin);
    range->next = *head;
    range->begin = *begin;
    range->inline_name = name;
    if (name)
        range->begin.name.start = memcpy(name, begin->name.start, text_bytes);
    ranges->bytes += sizeof(*range) + text_bytes;
    *head = range;
    return range;
}

struct range *open_ranges_take(struct open_ranges *ranges, const struct item *end) {
    bool is_pop = end->entry.type == XP_ENTRY_POP;
    struct range **link = is_pop ? rewind_stack(ranges, end) : find_start(ranges, end);
    if (!link)
        ranges->forgotten++;
    if (!link || !*link || (is_pop && level_of(&(*link)->begin) != level_of(end)))
        return NULL;
    return unlink_range(link);
}

static void free_list(struct range *range) {
    for (struct range *next; range; range = next) {
        next = range->next;
        free(range->inline_name);
        free(range);
    }
}

void open_ranges_deinit(struct open_ranges *ranges) {
    for (size_t index = 0; index < RANGE_BUCKETS; index++) {
        free_list(ranges->pushed[index]);
        free_list(ranges->started[index]);
    }
    free_list(ranges->spare);
}
