/* SPDX-License-Identifier: Apache-2.0 */
#include "batch.h"

#include <string.h>

#include "core/hash.h"

__u32 xp_kind_number(const char *name, __u32 size) {
    return (__u32)xp_hash(name, size);
}

void xp_batch_mask_times(const struct xp_index_entry *index, __u64 count, __s64 first_ns,
                         __s64 last_ns, char *mask) {
    for (__u64 at = 0; at < count; at++) {
        const struct xp_index_entry *entry = &index[at];
        mask[at] = (entry->ts_ns >= first_ns && entry->ts_ns <= last_ns) ||
                   (entry->flags & XP_EVENT_HAS_OWN_CLOCK);
    }
}

__u64 xp_batch_selected_bytes(const struct xp_index_entry *index, __u64 count, const char *mask) {
    __u64 bytes = 0;
    for (__u64 at = 0; at < count; at++)
        if (mask[at])
            bytes += index[at].size;
    return bytes;
}

void xp_batch_select(const char *lines, const struct xp_index_entry *index, __u64 count,
                     const char *mask, char *kept_lines, struct xp_index_entry *kept_index) {
    for (__u64 at = 0; at < count; at++) {
        if (mask[at]) {
            kept_lines = mempcpy(kept_lines, lines, index[at].size);
            *kept_index++ = index[at];
        }
        lines += index[at].size;
    }
}
