/* SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only */
/* Records named tracepoints. Their fields are copied as bytes, and the drain decodes them. */

/* Returning 0 would hide the event from every other perf user on the host. */
enum { PASS_EVENT_ON = 1 };

/* Writes a record with the first `size` bytes of the tracepoint's fields. `size` is a constant at
 * each call, as the verifier requires. */
static __always_inline void copy_fields(void *context, u32 size) {
    struct xp_record head = {.record_type = XP_RECORD_INSTANT};
    struct xp_control *settings = recording(&head);
    if (!settings)
        return;
    head.ts_ns = bpf_ktime_get_ns();
    head.slot = bpf_get_attach_cookie(context);
    count_begin(head.slot);
    count_hit(&head, settings->tracepoint_ns);
    struct xp_record *record = ring.ringbuf_reserve(sizeof(head) + size);
    if (!record) {
        __sync_fetch_and_add(&settings->lost, 1);
        return;
    }
    *record = head;
    bpf_probe_read_kernel(record + 1, size, context);
    ring.ringbuf_submit(record, BPF_RB_NO_WAKEUP);
}

int on_small_tracepoint(void *context) {
    copy_fields(context, XP_SMALL_TRACEPOINT_BYTES);
    return PASS_EVENT_ON;
}

int on_large_tracepoint(void *context) {
    copy_fields(context, XP_LARGE_TRACEPOINT_BYTES);
    return PASS_EVENT_ON;
}
