/* SPDX-License-Identifier: Apache-2.0 */
/* The calls that are under way, by the address of their frame. Unlike a stack for each thread,
 * that holds for generators, coroutines and greenlets too. The GIL guards it. */
#ifndef XPROBE_AGENT_PYTHON_FRAMES_H
#define XPROBE_AGENT_PYTHON_FRAMES_H

#include "python/functions.h"
#include "python/session.h"

struct xp_call {
    const void *frame;
    struct xp_function function;
    struct xp_python_span span; /* with no id, nothing is written */
    PyObject *label;            /* bytes: its name with its arguments */
    PyObject *watcher;          /* a weak reference to its generator */
    /* For a function that hides or reveals. */
    uint64_t rules_since_ns;
    const void *outer_ruling_frame;
    uint32_t depth; /* only in an entry that counts a Cython function's open calls */
};

/* Open addressing, at most half full. */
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

/* A result of this or the next is good until the table changes, as any call of Python can make it.
 */
static inline struct xp_call *xp_frames_find(const void *frame) {
    struct xp_call *call = xp_frames.count ? xp_frames_slot(frame) : NULL;
    return call && call->frame ? call : NULL;
}

/* The frame's call, or a zeroed one for it; or NULL if there is no room. */
static inline struct xp_call *xp_frames_add(const void *frame) {
    if (!XP_LIKELY(2 * xp_frames.count < xp_frames.capacity) && !xp_frames_grow())
        return xp_frames_find(frame);
    struct xp_call *call = xp_frames_slot(frame);
    if (XP_LIKELY(!call->frame)) {
        *call = (struct xp_call){.frame = frame};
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

void xp_frames_each(void (*visit)(struct xp_call *call));
/* Empties the table, and then hands over what was in it. */
void xp_frames_clear(void (*release)(struct xp_call *call));

#endif
