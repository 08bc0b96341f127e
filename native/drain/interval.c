/* SPDX-License-Identifier: Apache-2.0 */
#include "interval.h"

#include <stdbool.h>
#include <string.h>

static const char TIME_KEY[] = "\"ts_ns\":", CLOCK_KEY[] = ",\"clock\":";

/* Where the line's time begins, or NULL. It goes by the underscore, as memmem is slow to start. */
static const char *find_time(const char *line, const char *end) {
    enum { UNDERSCORE = 3, LENGTH = sizeof(TIME_KEY) - 1 };
    for (const char *at = line + UNDERSCORE; at < end && (at = memchr(at, '_', (size_t)(end - at)));
         at++) {
        const char *key = at - UNDERSCORE;
        if (end - key > LENGTH && memcmp(key, TIME_KEY, LENGTH) == 0)
            return key + LENGTH;
    }
    return NULL;
}

static bool is_inside(__s64 first_ns, __s64 last_ns, const char *line, const char *end) {
    const char *digit = find_time(line, end);
    if (!digit)
        return true;
    __u64 ts_ns = 0;
    for (digit += *digit == ' '; *digit >= '0' && *digit <= '9'; digit++)
        ts_ns = ts_ns * 10 + (__u64)(*digit - '0');
    return ((__s64)ts_ns >= first_ns && (__s64)ts_ns <= last_ns) ||
           memmem(line, (size_t)(end - line), CLOCK_KEY, sizeof(CLOCK_KEY) - 1);
}

__u64 xp_interval_filter(__s64 first_ns, __s64 last_ns, const char *lines, __u64 size, char *kept) {
    __u64 bytes = 0;
    for (const char *line = lines, *end; (end = memchr(line, '\n', size - (__u64)(line - lines)));
         line = end + 1) {
        if (!is_inside(first_ns, last_ns, line, end))
            continue;
        if (kept)
            memcpy(kept + bytes, line, (size_t)(end + 1 - line));
        bytes += (__u64)(end + 1 - line);
    }
    return bytes;
}
