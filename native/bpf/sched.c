/* SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only */
/* A thread's time off a CPU, the part of it in a run queue, and its page faults.
 *
 * A thread is known by its task's address from when it leaves a CPU, at which point it is the
 * current one. The kernel now and then skips sched_waking, so it is the thread's state as it leaves
 * that says whether it slept. */

struct absence {
    u64 left_ns;  /* 0 while it runs */
    u64 woken_ns; /* 0 if no waking was seen */
    u32 pid;
    u32 tid;
    u32 waker;
    u32 is_asleep;
};

struct switch_record {
    struct xp_record head;
    u32 was_asleep;
    u32 waker;
    char after[16];
};

struct fault_record {
    struct xp_record head;
    u32 is_major;
};

BPF_TABLE("lru_hash", u64, struct absence, absences, 65536);
BPF_TABLE("lru_hash", u32, u64, fault_begins, 65536);

static __always_inline void write_sched(struct xp_control *settings, struct xp_record *end,
                                        u64 size, u32 slot, u64 begin_ns) {
    if (!wanted(slot))
        return;
    end->slot = slot;
    end->span_id = next_span_id();
    count_begin(slot);
    write_whole_span(settings, end, size, begin_ns);
}

static __always_inline bool goes_to_sleep(u64 task, bool is_preempted) {
    u32 state = 0; /* TASK_RUNNING */
#ifdef TASK_STATE
    bpf_probe_read_kernel(&state, sizeof(state), (void *)task + TASK_STATE);
#endif
    return state && !is_preempted;
}

int on_switch(struct bpf_raw_tracepoint_args *context) {
    u64 leaving = context->args[1], arriving = context->args[2];
    struct switch_record record = {};
    u32 zero = 0;
    if (recording(&record.head) && !is_agent_thread()) {
        struct absence begun = {bpf_ktime_get_ns(), 0, record.head.pid, record.head.tid};
        begun.is_asleep = goes_to_sleep(leaving, context->args[0]);
        struct absence *known = absences.lookup(&leaving);
        if (known)
            *known = begun;
        else
            absences.update(&leaving, &begun);
    }
    struct absence *absence = absences.lookup(&arriving);
    struct xp_control *settings = control.lookup(&zero);
    if (!absence || !absence->left_ns || !settings)
        return 0;
    u64 left_ns = absence->left_ns, woken_ns = absence->woken_ns;
    absence->left_ns = 0;
    if (settings->mode == XP_MODE_OFF)
        return 0;
    record.head.ts_ns = bpf_ktime_get_ns();
    record.head.pid = absence->pid;
    record.head.tid = absence->tid;
    record.head.unreadable = !absence->waker;
    record.was_asleep = woken_ns || absence->is_asleep;
    record.waker = absence->waker;
    bpf_get_current_comm(record.after, sizeof(record.after));
    write_sched(settings, &record.head, sizeof(record), XP_SLOT_OFF_CPU, left_ns);
    if (woken_ns || !record.was_asleep)
        write_sched(settings, &record.head, sizeof(record), XP_SLOT_RUN_QUEUE,
                    woken_ns ? woken_ns : left_ns);
    return 0;
}

int on_waking(struct bpf_raw_tracepoint_args *context) {
    u64 task = context->args[0];
    struct absence *absence = absences.lookup(&task);
    struct xp_record waker = {};
    if (absence && absence->left_ns && !absence->woken_ns) {
        absence->woken_ns = bpf_ktime_get_ns();
        absence->waker = recording(&waker) ? waker.tid : 0;
    }
    return 0;
}

/* It may have the address of one that has ended. */
int on_new_task(struct bpf_raw_tracepoint_args *context) {
    u64 task = context->args[0];
    absences.delete(&task);
    return 0;
}

/* The cookie is 0 as a fault begins, 1 at the end of a minor one, and 2 at that of a major one. */
int on_fault(void *context) {
    struct fault_record record = {};
    struct xp_control *settings = recording(&record.head);
    if (!settings || is_agent_thread())
        return 0;
    u32 thread = bpf_get_current_pid_tgid();
    u64 cookie = bpf_get_attach_cookie(context), *begin_ns = fault_begins.lookup(&thread);
    u64 now_ns = record.head.ts_ns = bpf_ktime_get_ns();
    if (!begin_ns) {
        if (!cookie)
            fault_begins.update(&thread, &now_ns);
        return 0;
    }
    u64 begun_ns = *begin_ns;
    *begin_ns = cookie ? 0 : now_ns;
    record.is_major = cookie == 2;
    if (cookie && begun_ns)
        write_sched(settings, &record.head, sizeof(record), XP_SLOT_PAGE_FAULT, begun_ns);
    return 0;
}
