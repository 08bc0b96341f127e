/* SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only */
/* Keeps `members` true as processes fork and exec. xprobe removes those that have ended. */

int on_fork(struct bpf_raw_tracepoint_args *context) {
    enum { CLONE_THREAD = 0x10000 };
    u64 task = context->args[0];
    struct xp_record record = {};
    struct xp_control *settings = current_settings();
    if (!settings)
        return 0;
    /* It may have the address of one that never ran a probe. */
    newborns.delete(&task);
    struct xp_member *parent = member(settings, &record);
    if (!parent || context->args[1] & CLONE_THREAD)
        return 0;
    struct xp_member child = *parent;
    child.pause_at_loader = 0;
    if (newborns.update(&task, &child))
        __sync_fetch_and_add(&settings->unfollowed, 1);
    return 0;
}

/* Through this, xprobe hears even of a child that ran no probe. */
int on_member_exit(struct bpf_raw_tracepoint_args *context) {
    struct xp_record record = {};
    struct xp_control *settings = current_settings();
    struct xp_member *self = settings ? member(settings, &record) : NULL;
    if (self && is_ending())
        self->has_ended = 1;
    /* Nothing has adopted one that xprobe made a member first. */
    u64 task = bpf_get_current_task();
    newborns.delete(&task);
    return 0;
}

int on_member_exec(struct bpf_raw_tracepoint_args *context) {
    struct xp_record record = {};
    struct xp_control *settings = current_settings();
    struct xp_member *self = settings ? member(settings, &record) : NULL;
    if (!self)
        return 0;
    self->runtime = self->runtime_bytes = 0;
    /* Uprobes are scoped to the main thread, which is replaced when another thread calls execve. */
    if ((u32)context->args[1] != (u32)bpf_get_current_pid_tgid()) {
        struct xp_news item = {.pid = record.pid};
        news.push(&item, 0);
    }
    return 0;
}
