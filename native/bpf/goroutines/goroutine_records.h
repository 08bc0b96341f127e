/* SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only */
/* Defines what goroutines.c shares with collectors/ebpf/goroutines/. */
#ifndef XPROBE_GOROUTINE_RECORDS_H
#define XPROBE_GOROUTINE_RECORDS_H

#include <linux/types.h>

enum xp_go_limit {
    XP_GO_PROCESSES = 512, /* that are followed at once */
    XP_GO_FRAMES = 126,
    XP_GO_REASON_BYTES = 32,
    XP_GO_REASONS = 128,
};

/* Says what a probe in the runtime means. A probe's cookie has this in its lowest byte, then the
 * number of its process in `go_processes`, and in its upper half the pid. */
enum xp_go_hook {
    XP_GO_HOOK_RUN = 0,
    /* These five end a run. */
    XP_GO_HOOK_PARK = 1,
    XP_GO_HOOK_YIELD = 2,
    XP_GO_HOOK_SUSPEND = 3, /* the garbage collector has stopped it, to scan its stack */
    XP_GO_HOOK_SYSCALL = 4, /* it has returned from a syscall or from C, and has lost its P */
    XP_GO_HOOK_EXIT = 5,
    XP_GO_HOOK_READY = 6,
    XP_GO_HOOK_CREATE = 7,
    XP_GO_HOOK_POLL = 8,
    XP_GO_HOOK_TIMER = 9,       /* the timer is the first argument */
    XP_GO_HOOK_TIMER_OF_P = 10, /* the timer is the second argument, as up to Go 1.22 */
    XP_GO_HOOK_STOP_THE_WORLD = 11,
    XP_GO_HOOK_START_THE_WORLD = 12,
};

/* Numbers the reasons for which the runtime has no number. Its own come before these. */
enum xp_go_reason {
    XP_GO_REASON_PREEMPTED = 122,
    XP_GO_REASON_YIELDED = 123,
    XP_GO_REASON_SYSCALL = 124,
    XP_GO_REASON_CREATED = 125,
    XP_GO_REASON_WORLD_STOPPED = 126,
    XP_GO_REASON_UNKNOWN = 127,
};

/* Holds the offsets of the runtime's fields. */
struct xp_go_layout {
    __u32 g_m;
    __u32 g_goid;
    __u32 g_waitreason;
    __u32 g_preempt;
    __u32 g_sched_pc;
    __u32 g_sched_bp;
    __u32 m_curg;
    __u32 timer_when;
    __u32 poll_rg;
    __u32 poll_wg;
};

/* Describes one Go process, in memory that the program and Python share. */
struct xp_go_process {
    __u64 since_ns; /* from when all its probes have been in place, or 0 while they are not */
    __u32 slot;
    __u16 takes_stacks;
    __u16 splits_runs; /* see `go_split_run` */
    struct xp_go_layout layout;
    char reasons[XP_GO_REASONS][XP_GO_REASON_BYTES];
    /* The program writes the rest. */
    __u64 hits;
    __u64 missteps; /* how often a thread began a run twice, or ended one twice */
    __u64 lost_stacks;
    __u64 world_stopped_ns;
    __u64 world_started_ns;
    __u64 world_stopper; /* a task */
};

/* Follows the head of a run's record, and describes the wait that the run ends. */
struct xp_go_run {
    __u64 task;
    __u64 ready_ns;
    __u64 waker_task;
    __u32 waker;
    __u32 unused;
    char woken_by[8];
    char reason[XP_GO_REASON_BYTES];
};

/* These are the bits of `unreadable` in a run's record. */
enum xp_go_unknown {
    XP_GO_NO_READY_NS = 1,
    XP_GO_NO_WAKER_TASK = 2,
    XP_GO_NO_WAKER = 4,
    XP_GO_NO_WOKEN_BY = 8,
    XP_GO_NO_REASON = 16,
};

/* Says where a goroutine waited, by its return addresses, innermost first. */
struct xp_go_stack {
    __u64 ts_ns;
    __u64 task;
    __u32 pid;
    __u32 tid;
    __u64 depth;
    __u64 addresses[XP_GO_FRAMES];
};

#endif
