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

struct xp_drain {
    size_t page_bytes;
    size_t ring_bytes;
    unsigned long *consumed;
    unsigned long *produced; /* It is on the page before the data. */
};

/* Returns how much of the producer's side to map. The kernel repeats the data after its end, so one
 * more page lets any record be read in a piece. The whole repeat would double xprobe's resident
 * size. */
static size_t producer_bytes(const struct xp_drain *drain) {
    return drain->ring_bytes + 2 * drain->page_bytes;
}

struct xp_drain *xp_drain_create(int ring_fd, __u64 ring_bytes) {
    struct xp_drain *drain = calloc(1, sizeof(*drain));
    if (!drain)
        return NULL;
    drain->page_bytes = (size_t)sysconf(_SC_PAGESIZE);
    drain->ring_bytes = ring_bytes;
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

static bool write_record(struct xp_writer *writer, const struct xp_record *head, size_t size) {
    struct record record = {
        .key = (__u64)head->slot * XP_RECORD_TYPES + head->record_type,
        .bytes = head,
        .size = size,
        .fields_at = sizeof(*head),
        .unreadable = head->unreadable,
    };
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
            if (writer_is_full(writer) || !write_record(writer, head, size)) {
                has_more = true;
                break;
            }
        }
        position += (RING_HEADER_BYTES + size + 7) & ~7ul;
    }
    __atomic_store_n(drain->consumed, position, __ATOMIC_RELEASE);
    return has_more;
}
