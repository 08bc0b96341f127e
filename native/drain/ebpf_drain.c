/* SPDX-License-Identifier: Apache-2.0 */
#include "ebpf_drain.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "records.h"

/* Documentation/bpf/ringbuf.rst in the kernel describes the ring's framing. */
#define RING_BUSY (1u << 31)
#define RING_DISCARDED (1u << 30)
#define RING_HEADER_BYTES 8

#define IS_AS_IN_HEAD(field)                                                                       \
    (offsetof(struct xp_record, field) == offsetof(struct xp_event_head, field))
_Static_assert(IS_AS_IN_HEAD(ts_ns) && IS_AS_IN_HEAD(span_id) && IS_AS_IN_HEAD(pid) &&
                   IS_AS_IN_HEAD(tid),
               "a record starts with the writer's head");
_Static_assert((int)XP_LARGE_TRACEPOINT_BYTES <= XP_LONGEST_LOCATED_CHARS,
               "the writer takes any string of a tracepoint");
_Static_assert((int)XP_LONGEST_VALUE_BYTES <= XP_LONGEST_LOCATED_CHARS,
               "the writer takes any string that is a value");

/* No record is longer than this. */
enum { LONGEST_RECORD_BYTES = (XP_MOST_VALUES + 1) * XP_LONGEST_VALUE_BYTES };

struct xp_drain {
    size_t page_bytes;
    size_t ring_bytes;
    unsigned long *consumed;
    unsigned long *produced; /* It is on the page before the data. */
    struct xp_value_counts *counts;
};

/* Returns how much of the producer's side to map. The kernel repeats the data after its end, so a
 * little more lets any record be read in a piece. The whole repeat would double xprobe's resident
 * size. */
static size_t producer_bytes(const struct xp_drain *drain) {
    size_t repeated =
        drain->ring_bytes < LONGEST_RECORD_BYTES ? drain->ring_bytes : LONGEST_RECORD_BYTES;
    return drain->page_bytes + drain->ring_bytes + repeated;
}

struct xp_drain *xp_drain_create(int ring_fd, __u64 ring_bytes, struct xp_value_counts *counts) {
    struct xp_drain *drain = calloc(1, sizeof(*drain));
    if (!drain)
        return NULL;
    drain->page_bytes = (size_t)sysconf(_SC_PAGESIZE);
    drain->ring_bytes = ring_bytes;
    drain->counts = counts;
    drain->consumed = mmap(NULL, drain->page_bytes, PROT_READ | PROT_WRITE, MAP_SHARED, ring_fd, 0);
    drain->produced =
        mmap(NULL, producer_bytes(drain), PROT_READ, MAP_SHARED, ring_fd, (off_t)drain->page_bytes);
    if (drain->consumed == MAP_FAILED || drain->produced == MAP_FAILED) {
        int error = errno;
        xp_drain_destroy(drain);
        errno = error;
        return NULL;
    }
    return drain;
}

void xp_drain_destroy(struct xp_drain *drain) {
    if (drain->consumed != MAP_FAILED)
        munmap(drain->consumed, drain->page_bytes);
    if (drain->produced != MAP_FAILED)
        munmap(drain->produced, producer_bytes(drain));
    free(drain);
}

/* Tells the writer which of a record's values are null, and counts those and the cut ones. */
static void read_states(struct xp_value_counts *counts, struct record *record) {
    const struct xp_record *head = record->bytes;
    const __u8 *states = (const __u8 *)head + record->size - XP_MOST_VALUES;
    bool is_end = head->record_type != XP_RECORD_BEGIN && head->record_type != XP_RECORD_INSTANT;
    for (int value = 0; value < XP_MOST_VALUES; value++) {
        __u8 state = states[value] % XP_VALUE_STATES;
        if (state == XP_VALUE_READ)
            continue;
        (is_end ? counts->on_ends : counts->on_begins)[value][state]++;
        if (state != XP_VALUE_CUT)
            record->unreadable |= (__u32)XP_FIRST_VALUE_IS_NULL << value;
    }
}

static bool write_record(struct xp_drain *drain, struct xp_writer *writer,
                         const struct xp_record *head, size_t size) {
    struct record record = {
        .key = (__u64)head->slot * XP_RECORD_TYPES + head->record_type +
               ((__u64)head->values_at << 32),
        .bytes = head,
        .size = size,
        .fields_at = head->values_at ? head->values_at * sizeof(__u64) : sizeof(*head),
        .unreadable = head->unreadable,
    };
    if (head->unreadable & XP_HAS_STATES)
        read_states(drain->counts, &record);
    return writer_write(writer, &record);
}

int xp_drain_read(struct xp_drain *drain, struct xp_writer *writer) {
    const char *data = (const char *)drain->produced + drain->page_bytes;
    unsigned long produced = __atomic_load_n(drain->produced, __ATOMIC_ACQUIRE);
    unsigned long position = *drain->consumed;
    bool has_more = false;

    while (position < produced) {
        const char *framed = data + (position & (drain->ring_bytes - 1));
        __u32 framing = __atomic_load_n((const __u32 *)framed, __ATOMIC_ACQUIRE);
        if (framing & RING_BUSY)
            break;
        size_t size = framing & ~RING_DISCARDED;
        if (!(framing & RING_DISCARDED)) {
            const struct xp_record *head = (const void *)(framed + RING_HEADER_BYTES);
            if (writer_is_full(writer) || !write_record(drain, writer, head, size)) {
                has_more = true;
                break;
            }
        }
        position += (RING_HEADER_BYTES + size + 7) & ~7ul;
    }
    __atomic_store_n(drain->consumed, position, __ATOMIC_RELEASE);
    return has_more;
}
