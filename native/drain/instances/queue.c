/* SPDX-License-Identifier: Apache-2.0 */
#include "queue.h"

#include <stdlib.h>

/* An event has left the CPU's cache while it waited. It is fetched this many turns ahead. */
enum { TURNS_AHEAD = 8 };

static struct waiting *events_in(const struct buffer *buffer) {
    return (struct waiting *)buffer->start;
}

static size_t count_in(const struct buffer *buffer) {
    return buffer->size / sizeof(struct waiting);
}

static bool is_before(const struct waiting *one, const struct waiting *other) {
    if (one->ts_ns != other->ts_ns)
        return one->ts_ns < other->ts_ns;
    return one->span && other->span ? one->order < other->order : !one->span && other->span;
}

bool queue_add(struct queue *queue, struct waiting event) {
    size_t in_line = count_in(&queue->line);
    bool is_in_order = !in_line || !is_before(&event, &events_in(&queue->line)[in_line - 1]);
    struct buffer *buffer = is_in_order ? &queue->line : &queue->heap;
    buffer_add(buffer, &event, sizeof(event));
    if (buffer->is_out_of_memory)
        return false;
    if (!is_in_order) {
        struct waiting *heap = events_in(buffer);
        size_t at = count_in(buffer) - 1;
        for (; at && is_before(&event, &heap[(at - 1) / 2]); at = (at - 1) / 2)
            heap[at] = heap[(at - 1) / 2];
        heap[at] = event;
    }
    queue->bytes += event.bytes;
    return true;
}

const struct waiting *queue_first(const struct queue *queue) {
    const struct waiting *in_heap = queue->heap.size ? events_in(&queue->heap) : NULL;
    if (!queue->line.size)
        return in_heap;
    const struct waiting *in_line = &events_in(&queue->line)[queue->departed];
    return in_heap && is_before(in_heap, in_line) ? in_heap : in_line;
}

static void leave_heap(struct buffer *buffer) {
    buffer->size -= sizeof(struct waiting);
    size_t count = count_in(buffer), at = 0;
    struct waiting *heap = events_in(buffer), last = heap[count];
    for (size_t child; (child = 2 * at + 1) < count; at = child) {
        if (child + 1 < count && is_before(&heap[child + 1], &heap[child]))
            child++;
        if (!is_before(&heap[child], &last))
            break;
        heap[at] = heap[child];
    }
    heap[at] = last;
}

static void leave_line(struct queue *queue) {
    struct waiting *rest = &events_in(&queue->line)[++queue->departed];
    size_t count = count_in(&queue->line) - queue->departed;
    if (count > 2 * TURNS_AHEAD && rest[TURNS_AHEAD].span) {
        const struct span *span = rest[TURNS_AHEAD].span;
        __builtin_prefetch(rest[2 * TURNS_AHEAD].span);
        __builtin_prefetch(span->begin ? span->begin : span->end);
    }
    if (queue->departed >= count) {
        queue->line.size = count * sizeof(*rest);
        memmove(queue->line.start, rest, queue->line.size);
        queue->departed = 0;
    }
}

struct waiting queue_take(struct queue *queue) {
    const struct waiting *place = queue_first(queue);
    struct waiting first = *place;
    if (place == events_in(&queue->heap))
        leave_heap(&queue->heap);
    else
        leave_line(queue);
    queue->bytes -= first.bytes;
    return first;
}

void queue_deinit(struct queue *queue) {
    while (queue_first(queue))
        span_release(queue_take(queue).span);
    free(queue->line.start);
    free(queue->heap.start);
}
