/* SPDX-License-Identifier: Apache-2.0 */
#include "drain.h"

#include <arpa/inet.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "json.h"
#include "records.h"

/* The ring's framing, as Documentation/bpf/ringbuf.rst in the kernel describes it. */
#define RING_BUSY (1u << 31)
#define RING_DISCARDED (1u << 30)
#define RING_HEADER_BYTES 8

struct template {
    size_t longest_line;
    __u32 text_size;
    __u32 hole_count;
    int is_sample;
    char *text;
    struct xp_hole holes[];
};

struct xp_drain {
    size_t page_bytes;
    size_t ring_bytes;
    unsigned long *consumed;
    unsigned long *produced; /* the page before the data */
    size_t template_count;
    struct template *templates[];
};

/* The kernel repeats the data after its end, so one more page lets any record be read in a piece.
 * Mapping the whole repeat would double xprobe's resident size. */
static size_t producer_bytes(const struct xp_drain *drain) {
    return drain->ring_bytes + 2 * drain->page_bytes;
}

struct xp_drain *xp_drain_create(int ring_fd, __u64 ring_bytes, __u32 slots) {
    size_t count = (size_t)slots * XP_SHAPES;
    struct xp_drain *drain = calloc(1, sizeof(*drain) + count * sizeof(drain->templates[0]));
    if (!drain)
        return NULL;
    drain->template_count = count;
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
    for (size_t index = 0; index < drain->template_count; index++)
        free(drain->templates[index]);
    free(drain);
}

/* The most that a hole can print, or 0 if it is malformed. */
static size_t longest_value(const struct xp_hole *hole) {
    switch (hole->type) {
    case XP_HOLE_UNSIGNED:
    case XP_HOLE_SIGNED:
    case XP_HOLE_BOOLEAN:
        return hole->size >= 1 && hole->size <= 8 ? JSON_INTEGER_MAX : 0;
    case XP_HOLE_CHARS:
        return sizeof("null") + (size_t)hole->size * JSON_BYTES_PER_CHAR_MAX;
    case XP_HOLE_LOCATED_CHARS:
        return hole->size == 4 ? 2 + XP_LARGE_TRACEPOINT_BYTES * JSON_BYTES_PER_CHAR_MAX : 0;
    case XP_HOLE_PEER:
        return hole->size == 20 ? sizeof("\"[]:65535\"") + INET6_ADDRSTRLEN : 0;
    default:
        return 0;
    }
}

int xp_drain_define(struct xp_drain *drain, __u32 slot, __u32 shape, const char *text,
                    __u32 text_size, const struct xp_hole *holes, __u32 hole_count, int is_sample) {
    size_t index = (size_t)slot * XP_SHAPES + shape;
    if (shape >= XP_SHAPES || index >= drain->template_count)
        return -EINVAL;
    size_t longest_line = text_size;
    for (__u32 at = 0, text_end = 0; at < hole_count; text_end = holes[at++].text_end) {
        size_t longest = longest_value(&holes[at]);
        if (!longest || holes[at].text_end < text_end || holes[at].text_end > text_size)
            return -EINVAL;
        longest_line += longest;
    }
    size_t holes_size = hole_count * sizeof(*holes);
    struct template *template = malloc(sizeof(*template) + holes_size + text_size);
    if (!template)
        return -ENOMEM;
    template->longest_line = longest_line;
    template->text_size = text_size;
    template->hole_count = hole_count;
    template->is_sample = is_sample != 0;
    template->text = mempcpy(template->holes, holes, holes_size);
    memcpy(template->text, text, text_size);
    free(drain->templates[index]);
    drain->templates[index] = template;
    return 0;
}

static uint64_t read_integer(const unsigned char *bytes, size_t size) {
    uint64_t value = 0;
    /* Constant sizes compile to plain loads. Both architectures are little-endian. */
    if (size == 8)
        memcpy(&value, bytes, 8);
    else if (size == 4)
        memcpy(&value, bytes, 4);
    else
        memcpy(&value, bytes, size);
    return value;
}

static char *write_peer(char *out, const unsigned char *bytes) {
    int family = (int)read_integer(bytes, 2), port = bytes[2] << 8 | bytes[3];
    char address[INET6_ADDRSTRLEN];
    if (!port || !inet_ntop(family, bytes + 4, address, sizeof(address)))
        return PUT(out, "null");
    return out + sprintf(out, family == AF_INET ? "\"%s:%d\"" : "\"[%s]:%d\"", address, port);
}

static char *write_value(char *out, const struct xp_hole *hole, const struct xp_record *record,
                         size_t record_size) {
    const unsigned char *bytes = (const unsigned char *)record;
    if ((record->unreadable & hole->null_if) || (size_t)hole->offset + hole->size > record_size)
        return mempcpy(out, "null", 4);
    if (hole->type == XP_HOLE_CHARS)
        return json_string(out, bytes + hole->offset, hole->size);
    if (hole->type == XP_HOLE_PEER)
        return write_peer(out, bytes + hole->offset);
    uint64_t value = read_integer(bytes + hole->offset, hole->size);
    if (hole->type == XP_HOLE_BOOLEAN)
        return value ? PUT(out, "true") : PUT(out, "false");
    if (hole->type == XP_HOLE_UNSIGNED)
        return json_unsigned(out, value);
    if (hole->type == XP_HOLE_SIGNED) {
        int unused_bits = 64 - 8 * hole->size;
        return json_signed(out, (int64_t)(value << unused_bits) >> unused_bits);
    }
    size_t start = sizeof(*record) + (value & 0xffff);
    size_t length = value >> 16;
    if (length > XP_LARGE_TRACEPOINT_BYTES || start + length > record_size)
        return mempcpy(out, "null", 4);
    return json_string(out, bytes + start, length);
}

static char *write_line(char *out, const struct template *template, const struct xp_record *record,
                        size_t record_size) {
    __u32 written = 0;
    for (__u32 index = 0; index < template->hole_count; index++) {
        const struct xp_hole *hole = &template->holes[index];
        out = mempcpy(out, template->text + written, hole->text_end - written);
        out = write_value(out, hole, record, record_size);
        written = hole->text_end;
    }
    return mempcpy(out, template->text + written, template->text_size - written);
}

int xp_drain_read(struct xp_drain *drain, char *lines, __u64 capacity, struct xp_batch *batch) {
    const char *data = (const char *)drain->produced + drain->page_bytes;
    unsigned long produced = __atomic_load_n(drain->produced, __ATOMIC_ACQUIRE);
    unsigned long position = *drain->consumed;
    int end = XP_BATCH_RING_EMPTY;
    batch->bytes = batch->events = batch->samples = 0;

    while (position < produced) {
        const char *framed = data + (position & (drain->ring_bytes - 1));
        __u32 framing = __atomic_load_n((const __u32 *)framed, __ATOMIC_ACQUIRE);
        if (framing & RING_BUSY)
            break;
        size_t size = framing & ~RING_DISCARDED;
        if (!(framing & RING_DISCARDED)) {
            const struct xp_record *record = (const void *)(framed + RING_HEADER_BYTES);
            size_t index = (size_t)record->slot * XP_SHAPES + record->shape;
            const struct template *template =
                index < drain->template_count ? drain->templates[index] : NULL;
            if (!template) {
                batch->slot = record->slot;
                batch->shape = record->shape;
                end = XP_BATCH_NEEDS_TEMPLATE;
                break;
            }
            if (batch->events >= batch->max_events || batch->samples >= batch->max_samples ||
                template->longest_line > capacity - batch->bytes) {
                end = XP_BATCH_FULL;
                break;
            }
            batch->bytes =
                (__u64)(write_line(lines + batch->bytes, template, record, size) - lines);
            batch->events++;
            batch->samples += template->is_sample;
        }
        position += (RING_HEADER_BYTES + size + 7) & ~7ul;
    }
    __atomic_store_n(drain->consumed, position, __ATOMIC_RELEASE);
    return end;
}
