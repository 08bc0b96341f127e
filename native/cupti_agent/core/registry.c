/* SPDX-License-Identifier: Apache-2.0 */
#include "core/registry.h"

#include <stdlib.h>
#include <string.h>

#include "core/hash.h"
#include "core/recording.h"

enum {
    BUCKETS = 1 << 16,
    MESSAGE_BYTES = 64 << 20,
    MOST_BYTES = 72 << 20,
    CATEGORY_SLOTS = 8192,
};

static struct xp_string *buckets[BUCKETS];
struct xp_string **xp_registry_pages[XP_REGISTRY_PAGES];
static uint32_t last_number;
static size_t total_bytes;
static bool lacks_names;

static struct category {
    uint64_t key; /* domain << 32 | category, which is not 0 */
    uint32_t name;
} categories[CATEGORY_SLOTS];
static uint32_t category_count;

bool xp_registry_lacks_names(void) {
    return xp_load(&lacks_names, RELAXED);
}

void xp_registry_note_lack(void) {
    xp_store(&lacks_names, true, RELAXED);
}

/* Returns an equal string that is known already, or else numbers this one and returns it. Returns
 * NULL if there is no room. */
static struct xp_string *insert(struct xp_string *string, size_t most_bytes) {
    XP_HOLD(&xp_process->names_lock);
    struct xp_string **bucket = &buckets[xp_hash(string->chars, string->bytes) % BUCKETS];
    for (struct xp_string *known = *bucket; known; known = known->next)
        if (known->bytes == string->bytes && known->is_cut == string->is_cut &&
            memcmp(known->chars, string->chars, string->bytes) == 0)
            return known;
    uint32_t number = last_number + 1, page = number / XP_PAGE_STRINGS;
    if (page == XP_REGISTRY_PAGES || total_bytes >= most_bytes)
        return NULL;
    if (!xp_registry_pages[page] &&
        !(xp_registry_pages[page] = calloc(XP_PAGE_STRINGS, sizeof(xp_registry_pages[0][0]))))
        return NULL;
    total_bytes += sizeof(*string) + string->bytes;
    string->number = number;
    string->next = *bucket;
    xp_registry_pages[page][number % XP_PAGE_STRINGS] = string;
    xp_store(&last_number, number, RELEASE);
    xp_store(bucket, string, RELEASE);
    return string;
}

static uint32_t add(struct xp_text text, size_t most_bytes) {
    XP_KEEP_ERRNO;
    if (!xp_recording_refresh() && !xp_is_preloaded)
        most_bytes = 0;
    struct xp_string *string = calloc(1, sizeof(*string) + text.bytes), *kept = NULL;
    if (string) {
        string->bytes = text.bytes;
        string->is_cut = text.is_cut;
        xp_text_copy(string->chars, text);
        kept = insert(string, most_bytes);
    }
    uint32_t number = kept ? kept->number : 0;
    if (kept != string)
        free(string);
    if (!number)
        xp_registry_note_lack();
    return number;
}

uint32_t xp_registry_add(struct xp_text text) {
    return add(text, MOST_BYTES);
}

uint32_t xp_registry_add_message(struct xp_text text) {
    return add(text, MESSAGE_BYTES);
}

struct xp_string *xp_registry_get(uint32_t number) {
    if (!number || number > xp_load(&last_number, ACQUIRE))
        return NULL;
    return xp_registry_at(number);
}

uint32_t xp_registry_intern(struct xp_string *string, const struct xp_recording *recording,
                            bool is_vital) {
    uint32_t id = xp_registry_id(string, recording->epoch);
    if (XP_LIKELY(id))
        return id;
    id = xp_ring_intern(recording->ring, string->chars, string->bytes, is_vital);
    if (id)
        xp_store(&string->interned, (uint64_t)recording->epoch << 32 | id, RELEASE);
    return id;
}

/* Returns the slot with this key, or the empty one where it would go. */
static struct category *category_slot(uint64_t key) {
    for (uint64_t hash = xp_mix(key);; hash++) {
        struct category *slot = &categories[hash % CATEGORY_SLOTS];
        uint64_t found = xp_load(&slot->key, ACQUIRE);
        if (!found || found == key)
            return slot;
    }
}

void xp_registry_name_category(uint32_t domain, uint32_t category, uint32_t name) {
    uint64_t key = (uint64_t)domain << 32 | category;
    XP_HOLD(&xp_process->names_lock);
    struct category *slot = category_slot(key);
    if (!category || (!slot->key && category_count == CATEGORY_SLOTS / 2))
        return;
    if (!slot->key)
        category_count++;
    xp_store(&slot->name, name, RELEASE);
    xp_store(&slot->key, key, RELEASE);
}

struct xp_string *xp_registry_category(uint32_t domain, uint32_t category) {
    uint64_t key = (uint64_t)domain << 32 | category;
    struct category *slot = category_slot(key);
    return xp_load(&slot->key, ACQUIRE) == key ? xp_registry_get(xp_load(&slot->name, ACQUIRE))
                                               : NULL;
}
