/* SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only */
/* Takes the stack of a goroutine that resumes after a long wait, which is still where it waited.
 *
 * Python names each stack, so their rate is limited. Each place has a limit of its own for each
 * length of wait, so that a flood of ordinary waits does not crowd out a rare one. */

enum {
    GO_LONG_WAIT_NS = 900000,
    /* A place is known by this many of its innermost frames. */
    GO_PLACE_FRAMES = 16,
    /* These are stacks a second: for each place and length, for all that are frequent, and for all
     * that are not. Each limit also allows a burst of a second's worth. */
    GO_PLACE_RATE = 100,
    GO_FREQUENT_RATE = 1000,
    GO_RARE_RATE = 1000,
    GO_SECOND_NS = 1000000000,
};

/* Holds the state of the limit on each place, by its hash. The keys 0 and 1 are for all places. */
BPF_TABLE("lru_hash", u64, u64, go_limits, 8192);
BPF_RINGBUF_OUTPUT(go_stacks, 1 << 22);

/* Counts a stack against a limit. Returns how far ahead of its rate the limit was, which is more
 * than a second if it refuses. Its state is the time by which its stacks are paid for. */
static __always_inline u64 go_count_stack(u64 key, u64 rate, u64 now_ns) {
    u64 *paid_ns = go_limits.lookup(&key);
    u64 ahead_ns = paid_ns && *paid_ns > now_ns ? *paid_ns - now_ns : 0;
    u64 next_ns = now_ns + ahead_ns + GO_SECOND_NS / rate;
    if (!paid_ns)
        go_limits.update(&key, &next_ns);
    else if (ahead_ns <= GO_SECOND_NS)
        *paid_ns = next_ns;
    return ahead_ns;
}

/* Says whether the limits allow a stack of this place. */
static __always_inline bool go_allows_stack(u64 place, u64 now_ns) {
    u64 ahead_ns = go_count_stack(place, GO_PLACE_RATE, now_ns);
    if (ahead_ns > GO_SECOND_NS)
        return false;
    bool is_frequent = ahead_ns > GO_SECOND_NS / 10;
    u64 rate = is_frequent ? GO_FREQUENT_RATE : GO_RARE_RATE;
    return go_count_stack(is_frequent, rate, now_ns) <= GO_SECOND_NS;
}

/* Holds the bounds of a goroutine's stack, which are the first two words of its g. */
struct go_bounds {
    u64 low;
    u64 high;
};

/* Returns the return address in the frame at `*pointer`, and moves that to the caller's frame.
 * Returns 0 outside the goroutine's stack. */
static __always_inline u64 go_step_out(const struct go_bounds *stack, u64 *pointer) {
    u64 frame[2] = {};
    if (*pointer - stack->low < stack->high - stack->low)
        bpf_probe_read_user(frame, sizeof(frame), (void *)*pointer);
    *pointer = frame[0];
    return frame[1];
}

/* Returns a hash of where a goroutine waited, and of how long to within a factor of four. */
static __always_inline u64 go_place(const struct go_bounds *stack, u64 pointer, u64 waited_ns) {
    u64 hash = bucket_of(waited_ns) >> (XP_BUCKET_BITS + 1);
#pragma nounroll
    for (int depth = 0; depth < GO_PLACE_FRAMES; depth++) {
        u64 address = go_step_out(stack, &pointer);
        if (!address)
            break;
        hash = (hash ^ address) * 0x9e3779b97f4a7c15ULL;
    }
    return hash | 2;
}

/* Writes the stack of `g`, if its wait was long and the limits allow. */
static __always_inline void go_take_stack(struct go_hit *hit, u64 g, const struct go_wait *wait) {
    struct xp_go_layout *layout = &hit->process->layout;
    struct go_bounds stack = {};
    u64 waited_ns = hit->now_ns - wait->begin_ns;
    if (waited_ns < GO_LONG_WAIT_NS || bpf_probe_read_user(&stack, sizeof(stack), (void *)g))
        return;
    u64 pointer = go_read(g + layout->g_sched_bp, 8);
    if (!go_allows_stack(go_place(&stack, pointer, waited_ns), hit->now_ns))
        return;
    struct xp_go_stack *record = go_stacks.ringbuf_reserve(sizeof(struct xp_go_stack));
    if (!record) {
        __sync_fetch_and_add(&hit->process->lost_stacks, 1);
        return;
    }
    record->ts_ns = hit->now_ns;
    record->task = wait->task;
    record->pid = hit->pid;
    record->tid = hit->tid;
    record->depth = 0;
    u64 address = go_read(g + layout->g_sched_pc, 8);
#pragma nounroll
    for (u64 depth = 0; depth < XP_GO_FRAMES && address; depth++) {
        record->addresses[depth] = address;
        record->depth = depth + 1;
        address = go_step_out(&stack, &pointer);
    }
    /* The garbage collector may have moved the stack meanwhile, to shrink it. */
    if (go_read(g, 8) != stack.low)
        record->depth = 0;
    go_stacks.ringbuf_submit(record, BPF_RB_NO_WAKEUP);
}
