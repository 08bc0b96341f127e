/* SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only */
/* Records go:task: each run of a goroutine, with the wait that it ends.
 *
 * The probes are in Go's scheduler, in code that runs on a thread's own stack (g0). Such code is
 * never preempted and its stack never moves. In the runtime's words, a g is a goroutine, an m is a
 * thread, and a P is the right to run Go code.
 *
 * A task's number is the id of its goroutine. But iter.Pull passes a thread from one goroutine to
 * another without the scheduler. Those are one line of control, and so they count as one task. */

/* This tells uprobes.c, which comes later, to call `go_note_return`. */
#define FOLLOWS_GOROUTINES

/* These are the first three integer arguments in Go's calling convention. */
#ifdef XP_ARCH_X86_64
enum { REG_GO_ARG0 = 10, REG_GO_ARG1 = 5, REG_GO_ARG2 = 11 };
#else
enum { REG_GO_ARG0 = 0, REG_GO_ARG1 = 1, REG_GO_ARG2 = 2 };
#endif

/* These are the values of `woken_by`, as little-endian text. */
#define GO_BY_TASK 0x6b736174ULL
#define GO_BY_TIMER 0x72656d6974ULL
#define GO_BY_NETWORK 0x6b726f7774656eULL

struct go_record {
    struct xp_record head;
    struct xp_go_run run;
};

/* Writes the current thread's run, which ends now. */
static __always_inline void go_write_run(struct go_hit *hit) {
    struct xp_control *settings = hit->settings;
    struct go_wait *wait = &hit->thread->ended;
    u64 begin_ns = hit->thread->begin_ns, opening_ns = settings->resumed_ns;
    if (settings->mode == XP_MODE_OFF || !wait->task)
        return;
    if (settings->opening_ns > opening_ns && settings->opening_ns <= hit->now_ns)
        opening_ns = settings->opening_ns;
    /* Context is cut at the opening, but a span that is measured must be whole. */
    bool is_cut = begin_ns <= opening_ns || begin_ns == hit->thread->since_ns;
    if (hit->now_ns < opening_ns || (is_cut && !(wanted(hit->process->slot) & XP_WANT_CONTEXT)))
        return;
    struct go_record record = {
        .head = {hit->now_ns, next_span_id(), hit->pid, hit->tid, hit->process->slot},
        .run = {wait->task, wait->ready_ns, wait->waker_task, wait->waker},
    };
    __builtin_memcpy(record.run.woken_by, &wait->woken_by, sizeof(wait->woken_by));
    bpf_probe_read_kernel(record.run.reason, XP_GO_REASON_BYTES,
                          hit->process->reasons[wait->reason % XP_GO_REASONS]);
    record.head.unreadable =
        (wait->ready_ns ? 0 : XP_GO_NO_READY_NS) | (wait->waker_task ? 0 : XP_GO_NO_WAKER_TASK) |
        (wait->waker ? 0 : XP_GO_NO_WAKER) | (wait->woken_by ? 0 : XP_GO_NO_WOKEN_BY) |
        (record.run.reason[0] ? 0 : XP_GO_NO_REASON);
    count_begin(record.head.slot);
    write_whole_span(settings, &record.head, sizeof(record),
                     begin_ns > opening_ns ? begin_ns : opening_ns);
}

/* Writes the current thread's run so far, and lets the rest be another run, with no wait before it.
 *
 * `--samples` ends a recording at the end of a span, and a run that is open then is lost with all
 * that it says of its wait. So under that limit, context is split where a chain may need it. */
static __always_inline void go_split_run(struct go_hit *hit) {
    struct go_thread *thread = hit->thread;
    if (!hit->process->splits_runs || !thread->begin_ns || thread->begin_ns >= hit->now_ns)
        return;
    go_write_run(hit);
    thread->begin_ns = hit->now_ns;
    thread->ended.reason = XP_GO_REASON_UNKNOWN;
    thread->ended.ready_ns = thread->ended.woken_by = thread->ended.waker_task = 0;
    thread->ended.waker = 0;
}

/* Splits the run of `g` as a selected function of it returns. uprobes.c calls this. */
static __always_inline void go_note_return(struct xp_control *settings, struct xp_record *end,
                                           u64 g) {
    struct go_hit hit = {settings, .now_ns = end->ts_ns, .pid = end->pid, .tid = end->tid};
    if (!go_find_thread(&hit) || !hit.process->splits_runs)
        return;
    go_current_task(&hit, g);
    go_split_run(&hit);
}

/* Ends the current thread's run of `g`, and starts the goroutine's wait. */
static __always_inline void go_leave(struct go_hit *hit, u64 g, u32 hook) {
    struct xp_go_process *process = hit->process;
    u64 task = go_current_task(hit, g);
    if (hit->thread->begin_ns)
        go_write_run(hit);
    else
        __sync_fetch_and_add(&process->missteps, 1);
    hit->thread->begin_ns = 0;
    struct go_wait *wait = hook == XP_GO_HOOK_EXIT ? NULL : go_wait_of(hit, g);
    if (!wait)
        return;
    struct go_wait next = {wait->since_ns, wait->goid, task, hit->now_ns};
    if (hook == XP_GO_HOOK_PARK) {
        go_note_parked(hit, g, &next);
    } else if (hook == XP_GO_HOOK_SUSPEND) {
        next.reason = XP_GO_REASON_PREEMPTED;
    } else if (process->world_stopped_ns > process->world_started_ns) {
        next.reason = XP_GO_REASON_WORLD_STOPPED;
    } else {
        next.ready_ns = hit->now_ns;
        if (hook == XP_GO_HOOK_SYSCALL)
            next.reason = XP_GO_REASON_SYSCALL;
        else if (go_read(g + process->layout.g_preempt, 1))
            next.reason = XP_GO_REASON_PREEMPTED;
        else
            next.reason = XP_GO_REASON_YIELDED;
    }
    *wait = next;
}

/* Notes that the current thread makes `g` ready, for its own goroutine or else for a timer. */
static __always_inline void go_ready(struct go_hit *hit, u64 g, u64 g0, bool is_new) {
    struct go_wait *wait = go_wait_of(hit, g);
    u64 current = go_current(hit, g0), timer_ns = hit->thread->timer_ns;
    hit->thread->timer_ns = 0;
    if (!wait)
        return;
    wait->ready_ns = hit->now_ns;
    if (is_new) {
        wait->reason = XP_GO_REASON_CREATED;
        wait->begin_ns = 0;
    } else if (wait->reason == XP_GO_REASON_UNKNOWN) {
        go_note_parked(hit, g, wait);
    }
    if (current) {
        wait->woken_by = GO_BY_TASK;
        wait->waker_task = go_current_task(hit, current);
        wait->waker = hit->tid;
        go_split_run(hit);
    } else if (timer_ns) {
        wait->woken_by = GO_BY_TIMER;
        wait->ready_ns = timer_ns > wait->begin_ns ? timer_ns : wait->begin_ns;
    }
}

/* Notes that the poller makes ready the goroutine in one field of a pollDesc, if there is one. */
static __always_inline void go_poll(struct go_hit *hit, u64 field) {
    /* Smaller values in the field are states. */
    enum { LOWEST_ADDRESS = 4096 };
    u64 g = go_read(field, 8);
    struct go_wait *wait = g >= LOWEST_ADDRESS ? go_wait_of(hit, g) : NULL;
    if (!wait || wait->woken_by)
        return;
    go_note_parked(hit, g, wait);
    wait->ready_ns = hit->now_ns;
    wait->woken_by = GO_BY_NETWORK;
}

/* Notes the deadline of a timer that the current thread is about to fire. */
static __always_inline void go_fire(struct go_hit *hit, u64 timer) {
    /* A deadline that seems older, or is in the future, is on the clock of a time namespace. */
    const u64 latest_ns = 10000000000ULL;
    u64 when_ns = go_read(timer + hit->process->layout.timer_when, 8);
    hit->thread->timer_ns = hit->now_ns - when_ns < latest_ns ? when_ns : hit->now_ns;
}

/* Starts a run of `g` on the current thread. */
static __always_inline void go_run(struct go_hit *hit, u64 g) {
    struct xp_go_process *process = hit->process;
    struct go_thread *thread = hit->thread;
    struct go_wait *wait = go_wait_of(hit, g);
    if (!wait)
        return;
    if (thread->begin_ns > thread->since_ns)
        __sync_fetch_and_add(&process->missteps, 1);
    /* Only the latest stop of the world is remembered. */
    if (wait->reason == XP_GO_REASON_WORLD_STOPPED && process->world_stopped_ns <= wait->begin_ns &&
        wait->begin_ns <= process->world_started_ns) {
        wait->ready_ns = process->world_started_ns;
        wait->waker_task = process->world_stopper;
        wait->woken_by = wait->waker_task ? GO_BY_TASK : 0;
    }
    thread->ended = *wait;
    thread->begin_ns = hit->now_ns;
    thread->timer_ns = 0;
    if (wait->is_parked && process->takes_stacks && hit->settings->mode != XP_MODE_OFF)
        go_take_stack(hit, g, wait);
}

/* Handles a hit on any probe in the runtime. It keeps track between windows too, so that a wait
 * which began before one is known in it. */
int on_goroutine(void *context) {
    const u64 *regs = context;
    u64 cookie = bpf_get_attach_cookie(context), g0 = regs[REG_GO];
    u64 first = regs[REG_GO_ARG0], second = regs[REG_GO_ARG1];
    u32 hook = (u8)cookie, number = (u32)cookie >> 8, mode = regs[REG_GO_ARG2];
    struct xp_go_process *process = go_processes.lookup(&number);
    struct go_hit hit = {.process = process};
    if (!process || !go_describe(&hit) || hit.pid != cookie >> 32)
        return 0;
    __sync_fetch_and_add(&process->hits, 1);
    u64 since_ns = process->since_ns;
    if (!since_ns || since_ns >= hit.now_ns || !(hit.thread = go_thread_of(number, since_ns)))
        return 0;
    if (hook == XP_GO_HOOK_RUN) {
        go_run(&hit, first);
    } else if (hook <= XP_GO_HOOK_EXIT) {
        go_leave(&hit, first, hook);
    } else if (hook == XP_GO_HOOK_READY || hook == XP_GO_HOOK_CREATE) {
        go_ready(&hit, hook == XP_GO_HOOK_READY ? first : second, g0, hook == XP_GO_HOOK_CREATE);
    } else if (hook == XP_GO_HOOK_POLL) {
        if (mode != 'w')
            go_poll(&hit, second + process->layout.poll_rg);
        if (mode != 'r')
            go_poll(&hit, second + process->layout.poll_wg);
    } else if (hook == XP_GO_HOOK_TIMER || hook == XP_GO_HOOK_TIMER_OF_P) {
        go_fire(&hit, hook == XP_GO_HOOK_TIMER ? first : second);
    } else if (hook == XP_GO_HOOK_STOP_THE_WORLD) {
        u64 current = go_current(&hit, g0);
        process->world_stopper = current ? go_current_task(&hit, current) : 0;
        process->world_stopped_ns = hit.now_ns;
    } else {
        process->world_started_ns = hit.now_ns;
    }
    return 0;
}

/* Forgets a thread as it exits, and writes the run that it was in. */
int on_go_thread_exit(struct bpf_raw_tracepoint_args *context) {
    u32 key = bpf_get_current_pid_tgid();
    struct go_hit hit = {};
    if (go_find_thread(&hit) && hit.thread->begin_ns && go_describe(&hit))
        go_write_run(&hit);
    go_threads.delete(&key);
    return 0;
}
