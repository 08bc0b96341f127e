/* SPDX-License-Identifier: Apache-2.0 */
#include "python/frames.h"

#include <stdlib.h>

enum { FEWEST_SLOTS = 1 << 10, MOST_SLOTS = 1 << 20 };

struct xp_frames xp_frames;

static void for_each_call(struct xp_frames table, void (*action)(struct xp_call *call)) {
    for (size_t index = 0; action && index < table.capacity; index++)
        if (table.slots[index].frame)
            action(&table.slots[index]);
}

static void move_over(struct xp_call *call) {
    *xp_frames_slot(call->frame) = *call;
}

bool xp_frames_grow(void) {
    XP_KEEP_ERRNO;
    const struct xp_frames old = xp_frames;
    size_t capacity = old.capacity ? 2 * old.capacity : FEWEST_SLOTS;
    struct xp_call *slots = capacity <= MOST_SLOTS ? calloc(capacity, sizeof(*slots)) : NULL;
    if (!slots)
        return false;
    xp_frames = (struct xp_frames){slots, capacity, old.count};
    for_each_call(old, move_over);
    free(old.slots);
    return true;
}

/* Moves up the calls after an emptied slot, except those that would land before their home slot. */
void xp_frames_close_gap(size_t hole) {
    struct xp_call *slots = xp_frames.slots;
    size_t mask = xp_frames.capacity - 1;
    for (size_t next = (hole + 1) & mask; slots[next].frame; next = (next + 1) & mask) {
        if (((next - xp_frames_home(slots[next].frame)) & mask) >= ((next - hole) & mask)) {
            slots[hole] = slots[next];
            slots[hole = next].frame = NULL;
        }
    }
}

void xp_frames_each(void (*action)(struct xp_call *call)) {
    for_each_call(xp_frames, action);
}

void xp_frames_clear(void (*release)(struct xp_call *call)) {
    const struct xp_frames old = xp_frames;
    xp_frames = (struct xp_frames){0};
    for_each_call(old, release);
    free(old.slots);
}
