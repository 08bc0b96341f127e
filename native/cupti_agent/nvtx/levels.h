/* SPDX-License-Identifier: Apache-2.0 */
/* Counts nesting levels, which is all that a push or a pop does while the agent is disarmed. */
#ifndef XPROBE_AGENT_NVTX_LEVELS_H
#define XPROBE_AGENT_NVTX_LEVELS_H

#include "core/recording.h"
#include "nvtx/nvtx.h"

/* Returns the thread's stack for a domain, or NULL if it has pushes open in too many other
 * domains. */
static inline struct xp_stack *xp_stack_of(struct xp_thread *thread, uint32_t domain) {
    if (!domain)
        return &thread->stacks[0];
    struct xp_stack *empty = NULL, *end = thread->stacks + thread->stack_count;
    for (struct xp_stack *stack = thread->stacks + 1; stack < end; stack++) {
        if (stack->domain == domain)
            return stack;
        if (!stack->depth)
            empty = stack;
    }
    if (!empty && thread->stack_count < XP_MOST_STACKS)
        empty = &thread->stacks[thread->stack_count++];
    if (empty)
        *empty = (struct xp_stack){.domain = domain};
    return empty;
}

static inline int xp_open_level(struct xp_stack *stack) {
    return stack ? (int)stack->depth++ : NVTX_NO_PUSH_POP_TRACKING;
}

static inline int xp_close_level(struct xp_stack *stack) {
    if (!stack)
        return NVTX_NO_PUSH_POP_TRACKING;
    return stack->depth ? (int)--stack->depth : -1;
}

/* Says whether a push or a pop can take the short way, which records nothing. */
static inline bool xp_only_levels_matter(void) {
    return xp_is_idle() && XP_LIKELY(xp_own_thread);
}

#endif
