/* SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only */
/* Records waits for CPython's GIL from its futex calls, which needs no symbol but _PyRuntime.
 *
 * One wait is a run of timed waits on the GIL's condition variable. A thread that is forced to drop
 * the GIL first makes an untimed wait, for another thread to take over. The run is over once the
 * GIL's holder is the thread itself. That shows at once, because after a wait glibc unlocks the
 * mutex with a futex call. */

struct gil_wait {
    u64 begin_ns; /* 0 if the thread is not waiting */
    u64 woke_ns;  /* 0 while it sleeps */
    u32 holder;
    u32 is_taking; /* it has made a timed wait, so it will not go on without the GIL */
};

struct gil_record {
    struct xp_record head;
    u64 holder;
};

/* Mirrors the first fields of CPython's struct _gil_runtime_state. The GIL's condition variable
 * follows them. */
struct gil_state {
    u64 interval;
    u64 last_holder;
    u32 locked;
    u64 switch_number;
};

BPF_TABLE("lru_hash", u32, struct gil_wait, gil_waits, 16384);
/* Maps a pid and a thread's id in its own namespace to the id that xprobe sees. */
BPF_TABLE("lru_hash", u64, u32, outer_tids, 16384);

/* Returns the address of the GIL whose condition variable contains `futex`.
 *
 * A condition's two futex words are at byte 40, or from glibc 2.41 at byte 32. With the wrong one
 * of these offsets, `locked` reads as half of a pointer. */
static __always_inline u64 gil_around(u64 futex) {
    struct gil_state state = {};
    u64 address = (futex & ~7ULL) - 40 - sizeof(state);
    bpf_probe_read_user(&state, sizeof(state), (void *)address);
    return state.locked <= 1 ? address : address + 8;
}

/* Returns the thread id of a PyThreadState, in the target's own namespace. */
static __always_inline u32 tid_of(const struct xp_tracee *tracee, u64 thread_state) {
    u64 pthread = 0;
    u32 tid = 0;
    bpf_probe_read_user(&pthread, sizeof(pthread), (void *)(thread_state + tracee->thread_field));
    bpf_probe_read_user(&tid, sizeof(tid), (void *)(pthread + GLIBC_THREAD_TID));
    return tid;
}

/* Writes a wait as a span that ended when the thread last woke. */
static __always_inline void end_wait(struct xp_control *settings, struct gil_record *record,
                                     struct gil_wait *wait) {
    u64 begin_ns = wait->begin_ns;
    u64 holder = (u64)record->head.pid << 32 | wait->holder;
    u32 *written = outer_tids.lookup(&holder);
    wait->begin_ns = 0;
    if (!wait->woke_ns)
        return;
    record->holder = written ? *written : 0;
    record->head.unreadable = !written;
    record->head.span_id = next_span_id();
    record->head.ts_ns = wait->woke_ns;
    count_begin(record->head.slot);
    write_whole_span(settings, &record->head, sizeof(*record), begin_ns);
}

/* Starts, continues or ends the current thread's wait, as the thread enters any syscall. */
int on_gil_enter(struct bpf_raw_tracepoint_args *context) {
    enum { FUTEX_WAIT = 0, FUTEX_WAIT_BITSET = 9, FUTEX_COMMAND = 127 };
    /* The longest gap between two sleeps of one wait: brief if the thread may have run other code
     * meanwhile, and long if it cannot have. */
    enum { BRIEF_NS = 50000, LONG_NS = 1000000000 };
    struct gil_record record = {};
    u32 thread = bpf_get_current_pid_tgid();
    struct xp_control *settings = current_settings();
    if (!settings || settings->mode == XP_MODE_OFF)
        return 0;
    struct xp_tracee *tracee = current_tracee(settings, &record.head);
    if (!tracee)
        return 0;
    record.head.slot = tracee->slot;
    u64 regs[16] = {};
    if (context->args[1] == SYS_FUTEX)
        bpf_probe_read_kernel(regs, sizeof(regs), (void *)context->args[0]);
    struct gil_wait *wait = gil_waits.lookup(&thread);
    if (regs[REG_ARG0] - tracee->runtime >= tracee->runtime_bytes || is_agent_thread()) {
        /* This syscall is not the GIL's, so the wait is over, unless the thread is taking the GIL.
         * Then it can only be in a signal handler. */
        if (wait && wait->begin_ns && !wait->is_taking)
            end_wait(settings, &record, wait);
        return 0;
    }

    u64 command = regs[REG_ARG1] & FUTEX_COMMAND, now_ns = bpf_ktime_get_ns();
    bool sleeps = command == FUTEX_WAIT || command == FUTEX_WAIT_BITSET;
    bool is_timed = sleeps && regs[REG_ARG3];
    struct bpf_pidns_info own = {};
    struct gil_state state = {};
    if (is_timed && !tracee->address)
        tracee->address = gil_around(regs[REG_ARG0]);
    if (bpf_get_ns_current_pid_tgid(tracee->namespace_device, tracee->namespace_inode, &own,
                                    sizeof(own)) ||
        bpf_probe_read_user(&state, sizeof(state), (void *)tracee->address))
        return 0;
    u64 known_as = (u64)record.head.pid << 32 | own.pid;
    u32 *written = outer_tids.lookup(&known_as), tid = record.head.tid;
    if (!written || *written != tid)
        outer_tids.update(&known_as, &tid);
    u32 holder = tid_of(tracee, state.last_holder);
    bool is_holder = holder == own.pid;
    if (wait && wait->begin_ns &&
        (is_holder || (sleeps && now_ns - wait->woke_ns > (wait->is_taking ? LONG_NS : BRIEF_NS))))
        end_wait(settings, &record, wait);
    if (!sleeps || (is_holder && state.locked))
        return 0;

    struct gil_wait next = {.begin_ns = now_ns};
    if (wait && wait->begin_ns)
        next = *wait;
    next.woke_ns = 0;
    next.is_taking |= is_timed;
    if (!next.holder && !is_holder)
        next.holder = holder;
    if (wait)
        *wait = next;
    else
        gil_waits.update(&thread, &next);
    return 0;
}

/* Notes when a waiting thread wakes. */
int on_gil_exit(struct bpf_raw_tracepoint_args *context) {
    struct xp_record record = {};
    u32 thread = bpf_get_current_pid_tgid();
    struct gil_wait *wait = recording(&record) ? gil_waits.lookup(&thread) : NULL;
    if (wait && wait->begin_ns && !wait->woke_ns)
        wait->woke_ns = bpf_ktime_get_ns();
    return 0;
}
