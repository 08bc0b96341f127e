/* SPDX-License-Identifier: Apache-2.0 */
/* Puts the events of a pair in the order of time. Threads, rings and collectors are read in turn,
 * so they arrive in another. */
#ifndef XPROBE_QUEUE_H
#define XPROBE_QUEUE_H

#include "spans.h"

/* Holds an event that waits for its turn. Without a span, it stands for the start of a loss. */
struct waiting {
    int64_t ts_ns;
    uint64_t order; /* This settles ties. For a loss, it is how long that lasted. */
    struct span *span;
    uint32_t bytes;
    uint8_t awaited_fields; /* These bits' values may be on its span's end. */
    bool is_span_end;
    bool is_start;
};

/* It starts as zeros. Both buffers hold `struct waiting`s. */
struct queue {
    /* Most events come in order, and so can wait in a line, of which the first few have left. */
    struct buffer line;
    size_t departed;
    /* The others wait in a heap, with the earliest first. */
    struct buffer heap;
    size_t bytes;
};

/* Returns false if memory is short. */
bool queue_add(struct queue *queue, struct waiting event);
/* Returns the earliest event, or NULL if none waits. */
const struct waiting *queue_first(const struct queue *queue);
/* Removes and returns the earliest event. There must be one. */
struct waiting queue_take(struct queue *queue);
/* Frees the queue, and drops the references of the events that still wait. */
void queue_deinit(struct queue *queue);

#endif
