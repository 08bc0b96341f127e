/* SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only */
/* Keeps what goroutines.c knows of each Go process, each of its threads and each goroutine. */
#include "goroutines/goroutine_records.h"

/* Describes why a goroutine does not run, and what has made it ready. Unknown fields are 0. */
struct go_wait {
    u64 since_ns; /* that of its process, or else this is left from earlier probes */
    u64 goid;
    u64 task;
    u64 begin_ns;
    u64 ready_ns;
    u64 woken_by;
    u64 waker_task;
    u32 waker;
    u16 reason;
    u16 is_parked;
};

struct go_thread {
    u64 since_ns;
    u64 begin_ns; /* of its run, or 0 between runs */
    u64 timer_ns; /* the deadline of the timer whose function it is calling */
    u32 process;
    struct go_wait ended;
};

struct go_key {
    u64 pid;
    u64 g;
};

/* Describes one hit of a probe. */
struct go_hit {
    struct xp_control *settings;
    struct xp_go_process *process;
    struct go_thread *thread;
    u64 now_ns;
    u32 pid;
    u32 tid;
};

BPF_F_TABLE("array", u32, struct xp_go_process, go_processes, XP_GO_PROCESSES, BPF_F_MMAPABLE);
BPF_TABLE("hash", u32, struct go_thread, go_threads, 32768);
BPF_TABLE("lru_hash", struct go_key, struct go_wait, go_waits, 65536);

/* Reads up to eight bytes of the target's as a number. It is 0 if they cannot be read. */
static __always_inline u64 go_read(u64 address, u32 size) {
    u64 value = 0;
    bpf_probe_read_user(&value, size, (void *)address);
    return value;
}

static __always_inline u64 go_id_of(struct go_hit *hit, u64 g) {
    return go_read(g + hit->process->layout.g_goid, 8);
}

/* Returns the goroutine for which the current thread is working, or 0 in the scheduler. */
static __always_inline u64 go_current(struct go_hit *hit, u64 g0) {
    struct xp_go_layout *layout = &hit->process->layout;
    return go_read(go_read(g0 + layout->g_m, 8) + layout->m_curg, 8);
}

/* Returns the task of the current thread's run, in which `g` is running. */
static __always_inline u64 go_current_task(struct go_hit *hit, u64 g) {
    if (!hit->thread->ended.task)
        hit->thread->ended.task = go_id_of(hit, g);
    return hit->thread->ended.task;
}

/* Returns a goroutine's entry in `go_waits`. A goroutine that is new to the probes gets one. */
static __always_inline struct go_wait *go_wait_of(struct go_hit *hit, u64 g) {
    struct go_key key = {hit->pid, g};
    u64 goid = go_id_of(hit, g), since_ns = hit->thread->since_ns;
    struct go_wait *wait = go_waits.lookup(&key);
    if (wait && wait->goid == goid && wait->since_ns == since_ns)
        return wait;
    struct go_wait first = {since_ns, goid, goid, since_ns, .reason = XP_GO_REASON_UNKNOWN};
    if (wait) {
        *wait = first;
        return wait;
    }
    go_waits.update(&key, &first);
    return go_waits.lookup(&key);
}

/* Notes that a goroutine is parked, with the reason that the runtime has given it. */
static __always_inline void go_note_parked(struct go_hit *hit, u64 g, struct go_wait *wait) {
    u64 reason = go_read(g + hit->process->layout.g_waitreason, 1);
    wait->reason = reason < XP_GO_REASON_PREEMPTED ? reason : XP_GO_REASON_UNKNOWN;
    wait->is_parked = true;
}

/* Returns the current thread's entry in `go_threads`. A thread that is new to the probes is taken
 * to have been in a run since they were attached, until its first hit shows otherwise. */
static __always_inline struct go_thread *go_thread_of(u32 process, u64 since_ns) {
    u32 key = bpf_get_current_pid_tgid();
    struct go_thread *thread = go_threads.lookup(&key);
    if (thread && thread->since_ns == since_ns)
        return thread;
    struct go_thread first;
    __builtin_memset(&first, 0, sizeof(first));
    first.since_ns = first.begin_ns = since_ns;
    first.process = process;
    first.ended.reason = XP_GO_REASON_UNKNOWN;
    go_threads.update(&key, &first);
    return go_threads.lookup(&key);
}

/* Fills in the thread and the process of a hit elsewhere than in the scheduler. Returns false if
 * the current thread is not being followed. */
static __always_inline bool go_find_thread(struct go_hit *hit) {
    u32 key = bpf_get_current_pid_tgid();
    if (!(hit->thread = go_threads.lookup(&key)))
        return false;
    u32 number = hit->thread->process;
    hit->process = go_processes.lookup(&number);
    return hit->process && hit->process->since_ns == hit->thread->since_ns;
}

/* Fills in the settings, the ids and the time of a hit. Returns false outside a tracee. */
static __always_inline bool go_describe(struct go_hit *hit) {
    struct xp_record ids = {};
    hit->settings = current_settings();
    if (!hit->settings || !current_tracee(hit->settings, &ids))
        return false;
    hit->pid = ids.pid;
    hit->tid = ids.tid;
    hit->now_ns = bpf_ktime_get_ns();
    return true;
}
