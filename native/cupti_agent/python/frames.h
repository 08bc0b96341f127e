/* SPDX-License-Identifier: Apache-2.0 */
/* Keeps the calls that are under way, by the address of their frame. Unlike a stack for each
 * thread, that works for generators, coroutines and greenlets too. The GIL guards the table. */
#ifndef XPROBE_AGENT_PYTHON_FRAMES_H
#define XPROBE_AGENT_PYTHON_FRAMES_H

#include "python/functions.h"
#include "python/spans.h"

struct xp_call {
    const void *frame;
    struct xp_function function;
    struct xp_python_span span; /* with no id, nothing is written */
    PyObject *label;            /* bytes: its name with its arguments */
    PyObject *watcher;          /* a weak reference to its generator */
    uint8_t values_at_return;
    /* These two are for a function that hides or reveals its callees. */
    uint64_t rules_since_ns;
    const void *outer_ruling_frame;
    uint32_t depth; /* only in an entry that counts a Cython function's open calls */
};

/* This is a hash table with open addressing, which is at most half full. */
extern struct xp_frames {
    struct xp_call *slots;
    size_t capacity, count;
} xp_frames __attribute__((visibility("hidden")));

bool xp_frames_grow(void);
void xp_frames_close_gap(size_t hole);

static inline size_t xp_frames_home(const void *frame) {
    return (size_t)((uintptr_t)frame * UINT64_C(0x9e3779b97f4a7c15) >> 40) &
           (xp_frames.capacity - 1);
}

static inline struct xp_call *xp_frames_slot(const void *frame) {
    size_t index = xp_frames_home(frame);
    while (xp_frames.slots[index].frame && xp_frames.slots[index].frame != frame)
        index = (index + 1) & (xp_frames.capacity - 1);
    return &xp_frames.slots[index];
}

/* Returns the frame's call, or NULL. A result of this or of xp_frames_add is valid until the table
 * changes, which any call into Python can cause. */
static inline struct xp_call *xp_frames_find(const void *frame) {
    struct xp_call *call = xp_frames.count ? xp_frames_slot(frame) : NULL;
    return call && call->frame ? call : NULL;
}

/* Returns the frame's call, or adds a zeroed one. Returns NULL if there is no room. */
static inline struct xp_call *xp_frames_add(const void *frame) {
    if (!XP_LIKELY(2 * xp_frames.count < xp_frames.capacity) && !xp_frames_grow())
        return xp_frames_find(frame);
    struct xp_call *call = xp_frames_slot(frame);
    if (XP_LIKELY(!call->frame)) {
        memset(call, 0, xp_any_size(sizeof(*call)));
        call->frame = frame;
        xp_frames.count++;
    }
    return call;
}

static inline void xp_frames_remove(struct xp_call *call) {
    size_t index = (size_t)(call - xp_frames.slots);
    call->frame = NULL;
    xp_frames.count--;
    if (xp_frames.slots[(index + 1) & (xp_frames.capacity - 1)].frame)
        xp_frames_close_gap(index);
}

void xp_frames_each(void (*action)(struct xp_call *call));
/* Empties the table, and then passes each call that was in it to `release`, if that is not NULL. */
void xp_frames_clear(void (*release)(struct xp_call *call));

#endif
