/* SPDX-License-Identifier: Apache-2.0 */
#include "core/entries.h"

#include <string.h>

enum { LONGEST_INTERNED_WIDE = 256 };

/* Finds a domain's id in the ring. Counts a drop and returns false if its name does not fit
 * there. */
static inline bool intern_domain(struct xp_writer *writer, uint32_t domain, uint32_t *id) {
    struct xp_string *name = domain ? xp_registry_get(domain) : NULL;
    *id = name ? xp_registry_intern(name, writer->recording, true) : 0;
    if (name && !*id)
        xp_add(&writer->recording->ring->dropped, 1, RELAXED);
    return !name || *id;
}

/* Returns the text's id in the ring, or 0 if the text must be written with the entry. */
static inline uint32_t intern_text(struct xp_ring *ring, struct xp_text text) {
    if (!text.bytes || (text.is_wide && text.bytes > LONGEST_INTERNED_WIDE))
        return 0;
    if (!text.is_wide)
        return xp_ring_intern(ring, text.chars, text.bytes, false);
    char narrow[LONGEST_INTERNED_WIDE];
    xp_text_copy(narrow, text);
    return xp_ring_intern(ring, narrow, text.bytes, false);
}

bool xp_write_named(struct xp_writer *writer, const struct xp_draft *draft) {
    struct xp_string *registered = draft->registered;
    struct xp_text text = draft->text;
    uint32_t domain, name;
    if (!intern_domain(writer, draft->domain, &domain))
        return false;
    if (registered) {
        text = (struct xp_text){registered->chars, registered->bytes, false, registered->is_cut};
        name = xp_registry_intern(registered, writer->recording, false);
    } else {
        name = intern_text(writer->recording->ring, text);
    }
    uint16_t flags = draft->flags | (text.is_cut ? XP_NAME_IS_CUT : 0);
    uint32_t text_bytes = name ? 0 : text.bytes, bytes = xp_entry_bytes(flags, text_bytes);
    uint32_t values_at = bytes;
    if (draft->values && draft->values->size) {
        flags |= XP_HAS_VALUES;
        bytes += xp_values_bytes(draft->values->size);
    }
    struct xp_entry *entry = xp_ring_reserve(writer, bytes);
    if (!entry)
        return false;
    *entry = (struct xp_entry){draft->type, flags, text_bytes, name, domain, 0, draft->id};
    if (flags & XP_HAS_DETAILS)
        memcpy(entry + 1, &draft->details, sizeof(draft->details));
    if (text_bytes)
        xp_text_copy((char *)entry + xp_entry_bytes(flags, 0), text);
    if (flags & XP_HAS_VALUES)
        xp_put_values((char *)entry + values_at, *draft->values);
    entry->ts_ns = draft->ts_ns ? draft->ts_ns : xp_now_ns();
    xp_ring_commit(writer, bytes);
    return true;
}

bool xp_write_end(struct xp_writer *writer, uint16_t type, uint32_t domain, uint64_t id,
                  uint64_t ts_ns) {
    if (!intern_domain(writer, domain, &domain))
        return false;
    struct xp_entry *entry = xp_ring_reserve(writer, sizeof(*entry));
    if (!entry)
        return false;
    *entry = (struct xp_entry){.type = type, .domain = domain, .ts_ns = ts_ns, .id = id};
    xp_ring_commit(writer, sizeof(*entry));
    return true;
}
