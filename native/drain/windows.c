/* SPDX-License-Identifier: Apache-2.0 */
#include "windows.h"

#include "json.h"

/* Where the value of a key begins, or NULL. Inside a string, its quotes would be escaped. */
static const char *value_of(const char *line, const char *end, const char *key) {
    const char *found = memmem(line, (size_t)(end - line), key, strlen(key));
    for (found = found ? found + strlen(key) : NULL; found && *found == ' ';)
        found++;
    return found;
}

/* Not strtoull, which would tie a build on glibc 2.38 or later to that. */
static __u64 take_number(const char **text) {
    __u64 number = 0;
    for (; **text >= '0' && **text <= '9'; ++*text)
        number = number * 10 + (__u64)(**text - '0');
    return number;
}

/* When the window around `ts_ns` opened, or 0. */
static __u64 opening_of(const struct xp_window *windows, __u32 count, __u64 ts_ns) {
    for (const struct xp_window *window = windows; window < windows + count; window++) {
        if (ts_ns < window->start_ns)
            continue;
        __u64 cycle = (ts_ns - window->start_ns) / window->period_ns;
        __u64 opening = window->start_ns + cycle * window->period_ns;
        if ((!window->repeat || cycle < window->repeat) && ts_ns - opening < window->duration_ns)
            return opening;
    }
    return 0;
}

__u64 xp_window_span_id(__u64 span_id, __u64 opening_ns) {
    /* 52 well-mixed bits: JavaScript reads no more. */
    return span_id ^ (opening_ns * 0x9e3779b97f4a7c15u) >> 12;
}

void xp_window_filter(const struct xp_window *windows, __u32 count, const char *lines, __u64 size,
                      char *kept, struct xp_kept *result) {
    char *out = kept;
    *result = (struct xp_kept){0};
    for (const char *line = lines, *end; (end = memchr(line, '\n', size - (__u64)(line - lines)));
         line = end + 1) {
        const char *ts_ns = value_of(line, end, "\"ts_ns\":");
        const char *phase = value_of(line, end, "\"phase\":");
        __u64 opening = ts_ns ? opening_of(windows, count, take_number(&ts_ns)) : 0;
        if (!opening || !phase)
            continue;
        const char *span_id = phase[1] == 'i' ? NULL : value_of(line, end, "\"span_id\":");
        const char *rest = span_id ? span_id : line;
        if (span_id) {
            __u64 id = take_number(&rest);
            out = mempcpy(out, line, (size_t)(span_id - line));
            out = rest > span_id ? json_unsigned(out, xp_window_span_id(id, opening)) : out;
        }
        out = mempcpy(out, rest, (size_t)(end + 1 - rest));
        result->events++;
    }
    result->bytes = (__u64)(out - kept);
}
