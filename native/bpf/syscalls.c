/* SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only */
/* Records syscalls from the raw tracepoints sys_enter and sys_exit, which need no tracefs. */

struct syscall_begin {
    struct xp_record head;
    u64 arguments[6];
    u8 fate;       /* the flags of `enum fate`, which are no part of the record */
    u8 padding[7]; /* old verifiers refuse to store bytes that were never written */
};

enum { BEGIN_BYTES = __builtin_offsetof(struct syscall_begin, fate) };

struct syscall_end {
    struct xp_record head;
    s64 result;
};

/* Holds each thread's open syscall, by kernel thread id. An entry is reused in place, and a zero
 * timestamp means that none is open. */
BPF_TABLE("lru_hash", u32, struct syscall_begin, open_syscalls, 65536);

int on_sys_enter(struct bpf_raw_tracepoint_args *context) {
    struct syscall_begin begin = {};
    u64 number = context->args[1];
    if (number >= XP_SYSCALL_SLOTS)
        return 0;
    u64 want = wanted(number);
    struct xp_control *settings = want ? recording(&begin.head) : NULL;
    const u64 *kernel_regs = (const u64 *)context->args[0];
    if (!settings || is_32_bit(kernel_regs) || is_agent_thread())
        return 0;

    u64 regs[16];
    bpf_probe_read_kernel(regs, sizeof(regs), kernel_regs);
    begin.arguments[0] = regs[REG_ARG0];
    begin.arguments[1] = regs[REG_ARG1];
    begin.arguments[2] = regs[REG_ARG2];
    begin.arguments[3] = regs[REG_ARG3];
    begin.arguments[4] = regs[REG_ARG4];
    begin.arguments[5] = regs[REG_ARG5];
    begin.head.slot = number;
    begin.head.record_type = XP_RECORD_BEGIN;
    begin.head.span_id = next_span_id();
    count_begin(number);
    count_hit_with_values(&begin.head, settings->syscall_entry_ns, number,
                          XP_SITE_ENTRY | XP_SITE_BEGIN_VALUES);

    u32 thread = bpf_get_current_pid_tgid();
    struct syscall_begin *open = open_syscalls.lookup(&thread);
    struct frame_key key = thread_key();
    struct value_buffer *values =
        read_begin_values(settings, &key, &begin.head, begin.arguments, (1 << 6) - 1, &begin.fate);
    begin.head.ts_ns = bpf_ktime_get_ns();
    if (open)
        *open = begin;
    else
        open_syscalls.update(&thread, &begin);
    if (!(begin.fate & FATE_NOT_NOW) && settings->mode == XP_MODE_EVENTS && (want & XP_WANT_BEGIN))
        emit_with_values(settings, &begin, BEGIN_BYTES, values);
    close_values(values, &key);
    return 0;
}

/* Ends a syscall that was under way when recording began. */
static __always_inline void end_unmatched(struct xp_control *settings, const u64 *kernel_regs,
                                          struct syscall_end *end) {
    u64 number = 0;
    bpf_probe_read_kernel(&number, sizeof(number), kernel_regs + REG_SYSCALL);
    if (number >= XP_SYSCALL_SLOTS || !wanted(number) || is_32_bit(kernel_regs) ||
        is_agent_thread())
        return;
    /* A new thread returns from a clone that it never called. */
    if ((number == SYS_CLONE || number == SYS_CLONE3) && end->result == 0)
        return;
    end->head.slot = number;
    struct frame_key key = thread_key();
    if (close_unmatched(settings, &end->head))
        emit_unmatched(settings, &end->head, sizeof(*end), &key, end->result);
}

/* Says whether a result is an errno. The kernel's own codes from -512 to -516 mean "restart", and
 * never reach a program. */
static __always_inline bool is_error(s64 result) {
    return result < 0 && result >= -4095 && (result > -512 || result < -516);
}

/* Ends the thread's open syscall. With `names_files`, a slow one also names its file or peer. */
static __always_inline int end_syscall(struct bpf_raw_tracepoint_args *context, bool names_files) {
    struct syscall_end end = {.result = context->args[1]};
    struct xp_control *settings = recording(&end.head);
    if (!settings)
        return 0;
    end.head.ts_ns = bpf_ktime_get_ns();
    u32 thread = bpf_get_current_pid_tgid();
    struct syscall_begin *open = open_syscalls.lookup(&thread);
    bool is_selected = open && open->head.ts_ns;
    if (is_selected)
        count_hit_with_values(&end.head, settings->syscall_exit_ns, open->head.slot,
                              XP_SITE_END_VALUES);
    else
        count_hit(&end.head, settings->other_syscall_ns);
    if (!open || open->head.ts_ns < settings->resumed_ns) {
        end_unmatched(settings, (const u64 *)context->args[0], &end);
        return 0;
    }
    if (is_left_out(open->fate))
        open->head.ts_ns = 0;
    if (!open->head.ts_ns)
        return 0;
    end.head.slot = open->head.slot;
    end.head.record_type = XP_RECORD_END;
    end.head.span_id = open->head.span_id;
    u64 write = close_span(settings, &open->head, &end.head, is_error(end.result));
    u64 want = wanted(end.head.slot);
    bool is_notable = end.head.ts_ns - open->head.ts_ns >= XP_NOTABLE_SYSCALL_NS;
    if (want & XP_WANT_CONTEXT && !is_notable)
        write = 0;
    struct frame_key key = thread_key();
    struct value_buffer *values =
        read_end_values(settings, &key, &end.head, end.result, open->fate, &write);
    if (write & XP_WANT_BEGIN)
        emit_with_values(settings, open, BEGIN_BYTES, values);
    if (write & XP_WANT_END &&
        !(names_files && want & XP_WANT_FILE && is_notable &&
          emit_with_file(settings, &end.head, end.result, open->arguments[0], values)))
        emit_with_values(settings, &end, sizeof(end), values);
    close_values(values, &key);
    open->head.ts_ns = 0;
    return 0;
}

int on_sys_exit(struct bpf_raw_tracepoint_args *context) {
    return end_syscall(context, false);
}

/* on_file_exit takes the place of on_sys_exit. It is a program of its own, so that a verifier that
 * refuses it costs only the file names. */
#ifdef TASK_FILES
int on_file_exit(struct bpf_raw_tracepoint_args *context) {
    return end_syscall(context, true);
}
#endif

/* Forgets a thread's open `exit` syscall, which a later thread with the same id would end. */
int on_thread_exit(struct bpf_raw_tracepoint_args *context) {
    struct xp_record record = {};
    u32 thread = bpf_get_current_pid_tgid();
    if (recording(&record))
        open_syscalls.delete(&thread);
    return 0;
}

/* Moves an open execve to the thread's new id: it returns from the call with its leader's id. */
int on_exec(struct bpf_raw_tracepoint_args *context) {
    struct xp_record record = {};
    u32 thread = bpf_get_current_pid_tgid();
    u32 old_thread = context->args[1];
    if (old_thread == thread || !recording(&record))
        return 0;
    struct syscall_begin *open = open_syscalls.lookup(&old_thread);
    if (open) {
        open_syscalls.update(&thread, open);
        open_syscalls.delete(&old_thread);
    }
    return 0;
}
