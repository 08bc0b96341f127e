/* SPDX-License-Identifier: Apache-2.0 */
#include "python_frames.h"

#include <stdlib.h>

enum { FEWEST_SLOTS = 1 << 10, MOST_SLOTS = 1 << 20 };

static struct xp_call *slots;
static size_t capacity, count;

static inline size_t home_of(const void *frame) {
    return (size_t)((uintptr_t)frame * UINT64_C(0x9e3779b97f4a7c15) >> 40) & (capacity - 1);
}

static inline struct xp_call *slot_for(const void *frame) {
    size_t index = home_of(frame);
    while (slots[index].frame && slots[index].frame != frame)
        index = (index + 1) & (capacity - 1);
    return &slots[index];
}

static bool grow(void) {
    XP_KEEP_ERRNO;
    size_t old_capacity = capacity, wanted = capacity ? 2 * capacity : FEWEST_SLOTS;
    struct xp_call *old = slots,
                   *larger = wanted <= MOST_SLOTS ? calloc(wanted, sizeof(*slots)) : NULL;
    if (!larger)
        return false;
    slots = larger, capacity = wanted;
    for (size_t index = 0; index < old_capacity; index++)
        if (old[index].frame)
            *slot_for(old[index].frame) = old[index];
    free(old);
    return true;
}

struct xp_call *xp_frames_find(const void *frame) {
    struct xp_call *call = count ? slot_for(frame) : NULL;
    return call && call->frame ? call : NULL;
}

struct xp_call *xp_frames_add(const void *frame) {
    if (2 * count >= capacity && !grow())
        return xp_frames_find(frame);
    struct xp_call *call = slot_for(frame);
    if (!call->frame) {
        *call = (struct xp_call){.frame = frame};
        count++;
    }
    return call;
}

/* Those after it move up, unless that would put one before its home. */
void xp_frames_remove(struct xp_call *call) {
    size_t mask = capacity - 1, hole = (size_t)(call - slots);
    for (size_t next = (hole + 1) & mask; slots[next].frame; next = (next + 1) & mask) {
        if (((next - home_of(slots[next].frame)) & mask) >= ((next - hole) & mask)) {
            slots[hole] = slots[next];
            hole = next;
        }
    }
    slots[hole].frame = NULL;
    count--;
}

static void visit_all(struct xp_call *calls, size_t length, void (*visit)(struct xp_call *call)) {
    for (size_t index = 0; visit && index < length; index++)
        if (calls[index].frame)
            visit(&calls[index]);
}

void xp_frames_each(void (*visit)(struct xp_call *call)) {
    visit_all(slots, capacity, visit);
}

void xp_frames_clear(void (*release)(struct xp_call *call)) {
    struct xp_call *old = slots;
    size_t old_capacity = capacity;
    slots = NULL, capacity = count = 0;
    visit_all(old, old_capacity, release);
    free(old);
}
