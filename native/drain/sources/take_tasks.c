/* SPDX-License-Identifier: Apache-2.0 */
#include "take_tasks.h"

#include "core/hash.h"

/* No task's number or time reaches this, unless the ring is damaged. */
static const uint64_t TOO_LARGE = UINT64_C(1) << 62;

/* Returns the xp_selection for runs, which all have one name. */
static uint32_t selection_of_runs(struct xp_agent_drain *drain) {
    static const struct xp_entry run = {.type = XP_ENTRY_RUN};
    static const char name[] = "python";
    return selection_for(drain, xp_mix(XP_ENTRY_RUN) << 1 | 1, &run,
                         (struct xp_chars){name, sizeof(name) - 1});
}

static struct xp_event_head head_of(struct xp_agent_drain *drain, const struct item *item) {
    return (struct xp_event_head){
        .ts_ns = (int64_t)item->entry.ts_ns - drain->options.clock_offset_ns,
        .pid = drain->options.pid,
        .tid = tid_to_write(drain, item->thread, item->tid),
    };
}

/* Fills in what a run's begin says of its task and its wait. Returns false if that is damaged. */
static bool read_start(struct xp_agent_drain *drain, const struct item *item,
                       struct xp_task_record *record, struct xp_template_key *key) {
    struct xp_run_start start;
    if (item->values.size != sizeof(start))
        return false;
    memcpy(&start, item->values.start, sizeof(start));
    __asm__ volatile("" ::: "memory"); /* The checks must read the copy, and not the ring. */
    const struct xp_wake wake = start.wake;
    if (wake.woken_by >= XP_WAKERS ||
        (start.task | wake.waker_task | wake.ready_ns | wake.waiting_ns) >= TOO_LARGE)
        return false;
    record->task = drain->options.first_task + start.task;
    record->waker_task = drain->options.first_task + wake.waker_task;
    record->ready_ns = (int64_t)wake.ready_ns - drain->options.clock_offset_ns;
    if (wake.woken_by == XP_WOKEN_BY_TASK || wake.woken_by == XP_WOKEN_BY_THREAD)
        record->waker =
            tid_to_write(drain, XP_MOST_THREADS + wake.waker % XP_MOST_THREADS, wake.waker);
    record->label = item->name;
    key->code = (__u8)wake.woken_by;
    key->parts = item->name.size ? XP_WITH_LABEL : 0;
    if (wake.woken_by == XP_WOKEN_BY_LOOP && wake.waiting_ns) {
        key->parts |= XP_WITH_WAITING;
        record->waiting_ns = (int64_t)wake.waiting_ns - drain->options.clock_offset_ns;
    }
    return true;
}

void take_run(struct xp_agent_drain *drain, const struct item *item) {
    struct xp_template_key key = {
        .entry_type = XP_ENTRY_RUN,
        .phase = item->entry.flags & XP_IS_END ? XP_PHASE_END : XP_PHASE_BEGIN,
    };
    uint32_t selection = selection_of_runs(drain);
    if (!should_write(drain, selection, key.phase))
        return;
    struct xp_task_record record = {.head = head_of(drain, item)};
    record.head.span_id = drain->options.first_span_id + item->entry.id;
    if (key.phase == XP_PHASE_END || read_start(drain, item, &record, &key))
        write_event(drain, key, selection, &record, sizeof(record));
    else
        drain->chunks.damaged++;
}

/* Returns the id of an entry's stack, from the cache or else from Python. Python keeps only the
 * last XP_KEPT_STACKS, so after that many the cache starts afresh. */
static uint32_t stack_of(struct xp_agent_drain *drain, const struct item *item) {
    const struct xp_entry *entry = &item->entry;
    bool is_cut = entry->flags & XP_NAME_IS_CUT;
    uint64_t text = entry->text_bytes ? xp_hash(item->name.start, item->name.size) : entry->name;
    uint64_t round = drain->stacks_asked_for / XP_KEPT_STACKS;
    uint64_t key = xp_mix(xp_mix(text) ^ round << 9 ^ (uint64_t)is_cut << 8 ^ entry->type) << 1 | 1;
    struct cached_selection *cached = &drain->selections[(key >> 1) % SELECTION_SLOTS];
    if (cached->key != key) {
        drain->stacks_asked_for++;
        cached->selection =
            drain->callbacks.on_new_stack(item->name.start, item->name.size, is_cut);
        cached->key = key;
    }
    return cached->selection;
}

void take_await(struct xp_agent_drain *drain, const struct item *item) {
    if (!should_write(drain, selection_of_runs(drain), XP_PHASE_INSTANT))
        return;
    if (item->entry.id >= TOO_LARGE) {
        drain->chunks.damaged++;
        return;
    }
    const struct xp_task_record sample = {
        .head = head_of(drain, item),
        .task = drain->options.first_task + item->entry.id,
        .stack = stack_of(drain, item),
    };
    const struct xp_template_key key = {.entry_type = XP_ENTRY_AWAIT, .phase = XP_PHASE_INSTANT};
    writer_write(drain->writer, &(struct record){.key = packed(key),
                                                 .bytes = &sample,
                                                 .size = sizeof(sample),
                                                 .stack = sample.stack,
                                                 .flags = XP_EVENT_IS_CONTEXT});
}
