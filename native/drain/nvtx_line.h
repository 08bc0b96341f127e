/* SPDX-License-Identifier: Apache-2.0 */
/* One NVTX event as a line of JSON. */
#ifndef XPROBE_NVTX_LINE_H
#define XPROBE_NVTX_LINE_H

#include "chunks.h"
#include "json.h"

enum phase { PHASE_BEGIN, PHASE_END, PHASE_INSTANT };

/* A name, a domain and a category, and then all the rest. */
enum { LONGEST_NVTX_LINE = 3 * XP_LONGEST_TEXT * JSON_BYTES_PER_CHAR_MAX + 1024 };

struct nvtx_line {
    const struct happening *named; /* the mark, or the range's begin */
    enum phase phase;
    int64_t ts_ns;
    uint32_t pid;
    uint32_t tid;
    uint64_t span_id;
    const struct hits *hits; /* or NULL */
};

static inline char *write_chars(char *out, struct chars chars) {
    return json_string(out, (const unsigned char *)chars.start, chars.size);
}

/* Totals that no event can hold come from a damaged ring, and are left out. */
static inline char *write_hits(char *out, uint64_t count, uint64_t cost_ns) {
    if (count > INT64_MAX || cost_ns > INT64_MAX)
        return out;
    out = json_unsigned(PUT(out, ",\"probe_hits\":"), count);
    return json_unsigned(PUT(out, ",\"probe_ns\":"), cost_ns);
}

/* What an event is called, which is never empty. */
struct chars nvtx_name(const struct happening *named);
char *nvtx_write_line(char *out, const struct chunks *chunks, const struct nvtx_line *line);

#endif
