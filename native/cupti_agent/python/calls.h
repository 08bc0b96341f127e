/* SPDX-License-Identifier: Apache-2.0 */
/* Turns the calls that either kind of hook sees into spans. A generator or a coroutine has one
 * span, from its first run to its completion. */
#ifndef XPROBE_AGENT_PYTHON_CALLS_H
#define XPROBE_AGENT_PYTHON_CALLS_H

#include "python/frames.h"
#include "python/values/values.h"

/* Says how a call ended. */
struct xp_ending {
    PyObject *code;   /* NULL if its generator was freed */
    PyObject *result; /* NULL if it did not return */
};

/* These two record the start and the finish of any call. The inline functions below take a shorter
 * way for the usual ones. */
void xp_call_start_in_full(const void *frame, struct xp_function function, PyObject *code);
void xp_call_finish_in_full(const void *frame, struct xp_function function, struct xp_ending ending,
                            uint64_t end_ns);
/* Records the start of a call that is usual but for its values. */
void xp_call_start_with_values(const void *frame, struct xp_function function, PyObject *code);

/* Writes the usual entry, whose names are in the ring already. Returns false if they are not, or if
 * there is no room in the thread's chunk. With no `ts_ns`, it reads the clock last. */
static inline __attribute__((always_inline)) bool xp_call_write_quickly(struct xp_function function,
                                                                        uint16_t flags, uint64_t id,
                                                                        uint64_t ts_ns,
                                                                        struct xp_bytes values) {
    struct xp_thread *thread = xp_own_thread;
    uint32_t name = xp_registry_id(xp_registry_at(function.name), xp_python.epoch);
    uint32_t main_name = function.main_name
                             ? xp_registry_id(xp_registry_at(function.main_name), xp_python.epoch)
                             : 0;
    struct xp_writer *writer =
        thread && name && !main_name == !function.main_name && !thread->is_inside ? xp_enter(thread)
                                                                                  : NULL;
    if (!XP_LIKELY(writer))
        return false;
    uint32_t bytes = sizeof(struct xp_entry) + (values.size ? xp_values_bytes(values.size) : 0);
    bool has_room = thread->epoch == xp_python.epoch && writer->capacity - writer->used >= bytes;
    if (XP_LIKELY(has_room)) {
        struct xp_entry *entry = (struct xp_entry *)(writer->bytes + writer->used);
        *entry = (struct xp_entry){XP_ENTRY_CALL, flags, 0, name, main_name, 0, id};
        if (values.size) {
            entry->flags |= XP_HAS_VALUES;
            xp_put_values((char *)(entry + 1), values);
        }
        entry->ts_ns = ts_ns ? ts_ns : xp_quick_now_ns();
        xp_ring_commit(writer, bytes);
    }
    xp_leave(thread);
    return has_room;
}

/* Says whether a call for calibration takes the short way, as it must if recorded calls will. */
static inline bool xp_call_imitates_usual(struct xp_function function) {
    return function.flags == XP_FUNCTION_CALIBRATES && !xp_hit_costs.are_counted;
}

static inline __attribute__((always_inline)) void
xp_call_start(const void *frame, struct xp_function function, PyObject *code) {
    bool is_usual = function.flags == XP_FUNCTION_SELECTED && function.name && xp_own_thread &&
                    !xp_own_thread->ruling_frame && !xp_functions.scope &&
                    !xp_python.min_duration_ns && !xp_hit_costs.are_counted &&
                    !(xp_python.options & (XP_LABEL_ARGS | XP_PYTHON_ONLY_PROFILED));
    if (!XP_LIKELY(!xp_values_are_wanted) && is_usual)
        return xp_call_start_with_values(frame, function, code);
    struct xp_call *call = XP_LIKELY(is_usual) ? xp_frames_add(frame) : NULL;
    if (XP_LIKELY(call && !call->function.flags)) {
        call->function = function;
        if (XP_LIKELY(xp_call_write_quickly(function, 0, call->span.id = ++xp_python.last_span_id,
                                            0, (struct xp_bytes){0})))
            return;
    }
    if (xp_call_imitates_usual(function) && (call = xp_frames_add(frame))) {
        call->span.start_ns = xp_quick_now_ns();
        return;
    }
    xp_call_start_in_full(frame, function, code);
}

static inline bool xp_call_ends_as_usual(const struct xp_call *call) {
    return call->function.flags == XP_FUNCTION_SELECTED && call->span.id && !call->label &&
           !call->span.start_ns && !call->span.is_dropped && !xp_hit_costs.are_counted;
}

static inline __attribute__((always_inline)) void
xp_call_finish(const void *frame, struct xp_function function, struct xp_ending ending) {
    uint64_t end_ns = function.flags & XP_FUNCTION_HIDES ? 0 : xp_quick_now_ns();
    struct xp_call *call = xp_frames_find(frame);
    if (XP_LIKELY(call && xp_call_ends_as_usual(call) && !call->values_at_return &&
                  xp_call_write_quickly(call->function, XP_IS_END, call->span.id, end_ns,
                                        (struct xp_bytes){0})))
        xp_frames_remove(call);
    else
        xp_call_finish_in_full(frame, function, ending, end_ns);
}

/* These two note the resumption and the suspension of a generator or a coroutine that hides or
 * reveals its callees. */
void xp_call_resume(const void *frame, struct xp_function function);
void xp_call_suspend(const void *frame);

/* Leaves the calls that are under way in a forked child for its parent to end. */
void xp_calls_disown(void);
/* Forgets the calls that are under way, and releases their objects. */
void xp_calls_forget(void);
/* Forgets the calls that are under way without touching their objects, after the interpreter has
 * been finalised. */
void xp_calls_abandon(void);

#endif
