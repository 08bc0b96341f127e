/* SPDX-License-Identifier: Apache-2.0 */
/* Writes entries to the ring, for any source. */
#ifndef XPROBE_AGENT_ENTRIES_H
#define XPROBE_AGENT_ENTRIES_H

#include <string.h>

#include "core/clock.h"
#include "core/registry.h"

struct xp_bytes {
    const char *start;
    uint32_t size;
};

/* Describes an entry that is yet to be written. */
struct xp_draft {
    uint16_t type;
    uint16_t flags;
    uint32_t domain;              /* the domain's number in the registry */
    struct xp_string *registered; /* the name; if this is NULL, `text` is the name */
    struct xp_text text;
    uint64_t id;
    uint64_t ts_ns;                /* 0 to read the clock as the entry is written */
    struct xp_details details;     /* under XP_HAS_DETAILS */
    const struct xp_bytes *values; /* or NULL */
};

/* Copies an entry's values to where they go, which is after the rest of it. */
static inline void xp_put_values(char *out, struct xp_bytes values) {
    memcpy(mempcpy(out, &values.size, sizeof(values.size)), values.start, values.size);
}

/* These two write one entry, and return false if it was dropped. A begin reads the clock last and
 * an end reads it first, so that little of the agent's own time lies between them. */
bool xp_write_named(struct xp_writer *writer, const struct xp_draft *draft);
bool xp_write_end(struct xp_writer *writer, uint16_t type, uint32_t domain, uint64_t id,
                  uint64_t ts_ns);

#endif
