/* SPDX-License-Identifier: Apache-2.0 */
#include "chunks.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

bool chunks_init(struct chunks *chunks, int fd, uint32_t count, size_t size) {
    *chunks = (struct chunks){.count = count, .size = size};
    /* The seals keep the target from shrinking the file, after which a read would kill xprobe. */
    if (ftruncate(fd, (off_t)size) ||
        fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL))
        return false;
    void *ring = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    chunks->ring = ring == MAP_FAILED ? NULL : ring;
    return chunks->ring && (chunks->read = calloc(count, sizeof(*chunks->read))) &&
           (chunks->queue = calloc(count, sizeof(*chunks->queue)));
}

void chunks_deinit(struct chunks *chunks) {
    if (chunks->ring) {
        /* The agent may keep its mapping for a while. It still needs the flags on the first page.
         */
        size_t page = (size_t)sysconf(_SC_PAGESIZE);
        madvise((char *)chunks->ring + page, chunks->size - page, MADV_REMOVE);
        munmap(chunks->ring, chunks->size);
    }
    free(chunks->read);
    free(chunks->queue);
}

static int by_ticket(const void *left, const void *right) {
    uint64_t a = ((const struct queued_chunk *)left)->ticket,
             b = ((const struct queued_chunk *)right)->ticket;
    return (a > b) - (a < b);
}

void chunks_begin_pass(struct chunks *chunks) {
    /* A chunk with a later ticket may follow one that this scan has missed. */
    uint64_t last_ticket = __atomic_load_n(&chunks->ring->tickets, __ATOMIC_ACQUIRE);
    chunks->queue_length = chunks->next_in_queue = 0;
    for (uint32_t word = 0; word * 64 < chunks->count; word++) {
        uint64_t taken = __atomic_load_n(&chunks->ring->taken[word], __ATOMIC_ACQUIRE);
        for (; taken; taken &= taken - 1) {
            uint32_t index = word * 64 + (uint32_t)__builtin_ctzll(taken);
            if (index >= chunks->count)
                break;
            uint64_t ticket =
                __atomic_load_n(&xp_chunk_at(chunks->ring, index)->ticket, __ATOMIC_ACQUIRE);
            if (ticket && ticket <= last_ticket)
                chunks->queue[chunks->queue_length++] = (struct queued_chunk){ticket, index};
        }
    }
    qsort(chunks->queue, chunks->queue_length, sizeof(*chunks->queue), by_ticket);
}

/* Copies and checks the head of a chunk. A damaged chunk is treated as closed and empty. */
static void enter_chunk(struct chunks *chunks, struct queued_chunk queued) {
    const volatile struct xp_chunk *shared = xp_chunk_at(chunks->ring, queued.index);
    struct xp_chunk *chunk = &chunks->current;
    chunks->index = queued.index;
    chunk->ticket = queued.ticket;
    chunk->is_closed = __atomic_load_n(&shared->is_closed, __ATOMIC_ACQUIRE);
    chunk->used = __atomic_load_n(&shared->used, __ATOMIC_ACQUIRE);
    chunk->length = shared->length;
    chunk->thread = shared->thread;
    chunk->tid = shared->tid;
    if (!chunk->length || chunk->length > 63 || queued.index % 64 + chunk->length > 64 ||
        queued.index + chunk->length > chunks->count ||
        chunk->used > chunk->length * XP_CHUNK_BYTES || chunk->thread >= XP_MOST_THREADS) {
        *chunk = (struct xp_chunk){.ticket = queued.ticket, .is_closed = true, .length = 1};
        chunks->damaged++;
    }
}

/* Gives the current chunk back to the agent, if its thread has closed it. */
static void leave_chunk(struct chunks *chunks) {
    uint32_t index = chunks->index, length = chunks->current.length;
    chunks->current.ticket = 0;
    if (!chunks->current.is_closed)
        return;
    chunks->read[index] = 0;
    memset(xp_chunk_at(chunks->ring, index), 0, sizeof(struct xp_chunk));
    uint64_t run = ((UINT64_C(1) << length) - 1) << index % 64;
    __atomic_fetch_and(&chunks->ring->taken[index / 64], ~run, __ATOMIC_RELEASE);
    __atomic_fetch_sub(&chunks->ring->chunks_taken, length, __ATOMIC_RELAXED);
}

struct xp_chars chunks_name(const struct chunks *chunks, uint32_t id) {
    uint32_t size = 0;
    if (id && id % sizeof(size) == 0 && id <= XP_NAME_BYTES - sizeof(size))
        size = *(const volatile uint32_t *)&chunks->ring->names[id];
    if (!size || size > XP_LONGEST_TEXT || size > XP_NAME_BYTES - sizeof(size) - id)
        return (struct xp_chars){"", 0};
    return (struct xp_chars){(const char *)&chunks->ring->names[id + sizeof(size)], size};
}

#define CHARS(literal) ((struct xp_chars){literal, sizeof(literal) - 1})

struct xp_chars item_name(const struct item *item) {
    if (item->name.size)
        return item->name;
    return item->entry.flags & XP_NAME_IS_LOST ? CHARS("(name lost)") : CHARS("(unnamed)");
}

/* Copies an entry into `item`. Returns the entry's size, or 0 if it makes no sense. */
static uint32_t parse(struct chunks *chunks, const char *bytes, uint32_t left, struct item *item) {
    struct xp_entry *entry = &item->entry;
    if (left < sizeof(*entry))
        return 0;
    memcpy(entry, bytes, sizeof(*entry));
    __asm__ volatile("" ::: "memory"); /* The checks must read the copy, and not the ring. */
    uint32_t size = xp_entry_bytes(entry->flags, entry->text_bytes);
    if (entry->text_bytes > XP_LONGEST_TEXT || size > left || entry->type >= XP_ENTRY_TYPES ||
        entry->ts_ns >> 62)
        return 0;
    item->details = (struct xp_details){0};
    if ((entry->type == XP_ENTRY_GPU) != !!(entry->flags & XP_HAS_GPU))
        return 0;
    if (entry->flags & XP_HAS_GPU) {
        item->gpu = memcpy(&chunks->gpu, bytes + sizeof(*entry), sizeof(chunks->gpu));
        __asm__ volatile("" ::: "memory");
        if (chunks->gpu.kind >= XP_GPU_KINDS || chunks->gpu.duration_ns >> 61)
            return 0;
    } else if (entry->flags & XP_HAS_DETAILS)
        memcpy(&item->details, bytes + sizeof(*entry), sizeof(item->details));
    struct xp_chars text = {bytes + xp_entry_bytes(entry->flags, 0), entry->text_bytes};
    item->name = text.size ? text : chunks_name(chunks, entry->name);
    item->values = (struct xp_chars){0};
    if (entry->flags & XP_HAS_VALUES) {
        uint32_t values =
            left - size >= sizeof(values) ? *(const volatile uint32_t *)(bytes + size) : 0;
        if (values > XP_LONGEST_VALUES || xp_values_bytes(values) > left - size)
            return 0;
        item->values = (struct xp_chars){bytes + size + sizeof(values), values};
        size += xp_values_bytes(values);
    }
    item->thread = chunks->current.thread;
    item->tid = chunks->current.tid;
    return size;
}

bool chunks_next(struct chunks *chunks, struct item *item) {
    for (;;) {
        if (!chunks->current.ticket) {
            if (chunks->next_in_queue == chunks->queue_length)
                return false;
            enter_chunk(chunks, chunks->queue[chunks->next_in_queue++]);
        }
        uint32_t *read = &chunks->read[chunks->index], used = chunks->current.used;
        if (*read >= used) {
            leave_chunk(chunks);
            continue;
        }
        const char *bytes = (char *)chunks->ring + xp_chunk_offset(chunks->count, chunks->index);
        uint32_t size = parse(chunks, bytes + *read, used - *read, item);
        *read = size ? *read + size : used;
        if (size)
            return true;
        chunks->damaged++;
    }
}
