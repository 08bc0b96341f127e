/* SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only */
/* Keeps `tracees` up to date as processes fork and exec. xprobe removes those that have ended. */

/* Notes that a process may lack probes from now on, until xprobe clears the mark. */
static __always_inline void mark_unprobed(struct xp_tracee *tracee) {
    if (!tracee->unprobed_since_ns)
        tracee->unprobed_since_ns = bpf_ktime_get_ns();
}

static __always_inline void notify_about(u32 kind, u32 pid) {
    struct xp_notification notification = {.kind = kind, .pid = pid};
    notify_now(&notification);
}

#ifdef TASK_THREAD_PID
/* Returns how many levels a task's PID namespace lies below the host's. */
static __always_inline u32 level_of(u64 task) {
    return kernel_word(kernel_word(task + TASK_THREAD_PID) + PID_LEVEL);
}

/* Returns a task's id in the PID namespace that lies `level` below the host's. */
static __always_inline u32 id_at(u64 task, u32 level) {
    return kernel_word(kernel_word(task + TASK_THREAD_PID) + PID_NUMBERS + level * UPID_SIZE);
}

static __always_inline void add_child(struct xp_control *settings, struct xp_tracee *child,
                                      u64 task) {
    u32 level = 0;
    if (settings->namespace_inode) {
        level = level_of(bpf_get_current_task());
        /* `current_tracee` would never find a child that has a namespace of its own. */
        if (level != level_of(task))
            return;
    }
    add_tracee(settings, child, id_at(task, level), id_at(task, level - settings->namespace_depth));
}
#else
static __always_inline void add_child(struct xp_control *settings, struct xp_tracee *child,
                                      u64 task) {
    if (newborns.update(&task, child))
        __sync_fetch_and_add(&settings->unfollowed, 1);
}
#endif

/* Makes a tracee of each new child of a tracee, and notes whether the child lacks probes. */
int on_fork(struct bpf_raw_tracepoint_args *context) {
    enum { CLONE_THREAD = 0x10000 };
    u64 task = context->args[0];
    struct xp_record record = {};
    struct xp_control *settings = current_settings();
    if (!settings)
        return 0;
    /* The new task may have the address of an earlier one that never hit a probe. */
    newborns.delete(&task);
    struct xp_tracee *parent = current_tracee(settings, &record);
    if (!parent)
        return 0;
    if (settings->needs_pins && !parent->is_pinned && !parent->unprobed_since_ns) {
        mark_unprobed(parent);
        notify_about(XP_NOTIFY_NEEDS_PIN, parent->pid);
    }
    if (context->args[1] & CLONE_THREAD)
        return 0;
    struct xp_tracee child = *parent;
    child.is_pinned = child.first_own_site = child.unprobed_since_ns = 0;
    /* The parent may have links of its own for probes that it has yet to get as events. */
    bool is_ahead = parent->first_own_site && parent->trace_events < settings->trace_events;
    if (parent->unprobed_since_ns || settings->children_lack_probes || is_ahead)
        mark_unprobed(&child);
    add_child(settings, &child, task);
    return 0;
}

/* Notes that a tracee has ended, and adds up any time for which it lacked probes. Through
 * `current_tracee`, it also reports a child that hit no probe. */
int on_tracee_exit(struct bpf_raw_tracepoint_args *context) {
    struct xp_record record = {};
    struct xp_control *settings = current_settings();
    struct xp_tracee *tracee = settings ? current_tracee(settings, &record) : NULL;
    /* A child that xprobe added to `tracees` itself is still in `newborns`. */
    u64 task = bpf_get_current_task();
    newborns.delete(&task);
    if (!tracee)
        return 0;
    if (is_ending())
        tracee->has_ended = 1;
    u64 since_ns = tracee->unprobed_since_ns;
    if (since_ns && record.tid == record.pid) {
        tracee->unprobed_since_ns = 0;
        __sync_fetch_and_add(&settings->unprobed_processes, 1);
        __sync_fetch_and_add(&settings->unprobed_ns, bpf_ktime_get_ns() - since_ns);
    }
    return 0;
}

/* Forgets where the old program kept its GIL, and reports an exec that has removed probes. */
int on_tracee_exec(struct bpf_raw_tracepoint_args *context) {
    struct xp_record record = {};
    struct xp_control *settings = current_settings();
    struct xp_tracee *tracee = settings ? current_tracee(settings, &record) : NULL;
    if (!tracee)
        return 0;
    tracee->runtime = tracee->runtime_bytes = 0;
    /* Links are scoped to the main thread, which is replaced when another thread calls execve. */
    if ((u32)context->args[1] != (u32)bpf_get_current_pid_tgid())
        notify_about(XP_NOTIFY_NEW_LEADER, record.pid);
#ifdef TASK_PERF_EVENTS
    /* The kernel ends the perf events of a process that gains privileges or cannot be dumped. */
    if (tracee->trace_events && !kernel_word(bpf_get_current_task() + TASK_PERF_EVENTS)) {
        tracee->trace_events = tracee->is_pinned = 0;
        mark_unprobed(tracee);
        notify_about(XP_NOTIFY_EVENTS_DROPPED, record.pid);
    }
#endif
    return 0;
}
