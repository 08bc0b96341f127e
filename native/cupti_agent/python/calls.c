/* SPDX-License-Identifier: Apache-2.0 */
#include "python/calls.h"

#include <stdlib.h>
#include <string.h>

#include "python/calibration.h"
#include "python/text.h"

static inline struct xp_draft draft_of(struct xp_function function, PyObject *label) {
    struct xp_draft draft = {
        .type = XP_ENTRY_CALL,
        .flags = function.flags & XP_FUNCTION_RESUMABLE ? XP_IS_ASYNC : 0,
        .domain = function.main_name,
    };
    if (label)
        draft.text = xp_text_narrow(xp_py.PyBytes_AsString(label));
    else
        draft.registered = xp_registry_get(function.name);
    return draft;
}

/* Says whether calls on this thread are hidden at present. The innermost function that hides or
 * reveals its callees decides, or the innermost `with` block that does, whichever began later. */
static inline bool is_hidden(struct xp_thread *thread) {
    bool hides = xp_python.options & XP_PYTHON_ONLY_PROFILED;
    uint64_t since_ns = 0;
    if (thread && thread->ruling_frame) {
        const struct xp_call *ruler = xp_frames_find(thread->ruling_frame);
        if (ruler && ruler->rules_since_ns)
            hides = ruler->function.flags & XP_FUNCTION_HIDES, since_ns = ruler->rules_since_ns;
        else /* Its greenlet has ended meanwhile. */
            thread->ruling_frame = NULL;
    }
    PyObject *block = NULL;
    if (xp_functions.scope && xp_py.PyContextVar_Get(xp_functions.scope, NULL, &block))
        xp_py.PyErr_Clear();
    if (!block)
        return hides;
    if (xp_py_is(block, xp_py.PyTuple_Type) && xp_py.PyTuple_Size(block) == 3 &&
        (uint64_t)xp_py.PyLong_AsLong(xp_py.PyTuple_GetItem(block, 0)) >= since_ns)
        hides = xp_py.PyLong_AsLong(xp_py.PyTuple_GetItem(block, 1));
    xp_py.Py_DecRef(block);
    return hides;
}

/* Makes this call the one that decides whether its thread's calls are hidden. */
static void take_rule(struct xp_thread *thread, struct xp_call *call) {
    if (!thread || thread->ruling_frame == call->frame)
        return;
    call->rules_since_ns = call->rules_since_ns ? call->rules_since_ns : xp_now_ns();
    call->outer_ruling_frame = thread->ruling_frame;
    thread->ruling_frame = call->frame;
}

static void give_up_rule(const struct xp_call *call) {
    if (xp_own_thread && xp_own_thread->ruling_frame == call->frame)
        xp_own_thread->ruling_frame = call->outer_ruling_frame;
}

static void free_values(struct xp_call *call) {
    free(call->span.values);
}

static inline bool holds_anything(const struct xp_call *call) {
    return call->label || call->watcher || call->span.values;
}

static void release(struct xp_call *call) {
    free_values(call);
    xp_py.Py_DecRef(call->label);
    xp_py.Py_DecRef(call->watcher);
}

/* Returns the function's name with its arguments, as bytes. The arguments go before any file
 * name. */
static PyObject *label_of(struct xp_function function, PyObject *code, const void *frame) {
    const struct xp_string *plain = xp_registry_get(function.name);
    struct xp_name whole = {0}, place = {0};
    memcpy(whole.chars, plain->chars, whole.bytes = plain->bytes);
    char *file = strstr(whole.chars, " (");
    if (file) {
        xp_name_add(&place, file);
        whole.bytes = (uint32_t)(file - whole.chars);
    }
    xp_name_add_arguments(&whole, code, frame);
    xp_name_add(&whole, place.chars);
    PyObject *label = xp_py.PyBytes_FromStringAndSize(whole.chars, whole.bytes);
    xp_py.PyErr_Clear();
    return label;
}

static PyObject *on_generator_freed(PyObject *frame, PyObject *const *arguments, ssize_t count) {
    const struct xp_call *call =
        xp_python_is_live(false) ? xp_frames_find(xp_py.PyLong_AsVoidPtr(frame)) : NULL;
    if (call && count == 1 && call->watcher == arguments[0])
        xp_call_finish(call->frame, call->function, (struct xp_ending){0});
    return xp_py_keep(xp_py._Py_NoneStruct);
}

/* Returns a weak reference that ends the running generator's span when the generator is freed. From
 * 3.12 on, one that is dropped where it has no handler ends with no event. */
static PyObject *watch_generator(const void *frame) {
    static PyMethodDef definition = {"xprobe_on_generator_freed", on_generator_freed, METH_FASTCALL,
                                     NULL};
    PyObject *frame_object = xp_py.PyEval_GetFrame();
    XP_OWNED generator = frame_object ? xp_py.PyFrame_GetGenerator(frame_object) : NULL;
    XP_OWNED key = generator ? xp_py.PyLong_FromVoidPtr(frame) : NULL;
    XP_OWNED callback = key ? xp_py.PyCFunction_NewEx(&definition, key, NULL) : NULL;
    PyObject *watcher = callback ? xp_py.PyWeakref_NewRef(generator, callback) : NULL;
    xp_py.PyErr_Clear();
    return watcher;
}

/* Returns a copy of values in one allocation, or NULL. */
static struct xp_bytes *copy_of(struct xp_bytes values) {
    XP_KEEP_ERRNO;
    struct xp_bytes *copy = malloc(sizeof(*copy) + values.size);
    if (copy)
        *copy = (struct xp_bytes){memcpy(copy + 1, values.start, values.size), values.size};
    return copy;
}

/* Begins a call's span. If the begin is not written until the end, its values are kept till then.
 */
static inline void begin(struct xp_call *call, struct xp_bytes values) {
    struct xp_draft draft = draft_of(call->function, call->label);
    struct xp_bytes *copy = NULL;
    if (values.size && xp_python.min_duration_ns && !(copy = copy_of(values)))
        return xp_count_drop();
    draft.values = &values;
    call->span = xp_python_begin(&draft);
    call->span.values = copy;
}

/* Reads the values that a call has at its start. Returns false if --where leaves it out. */
static inline bool read_values(struct xp_call *call, PyObject *code, struct xp_bytes *values) {
    const struct xp_binding *binding = xp_values_binding(code);
    call->values_at_return = binding->at_return;
    bool has_frame =
        !(call->function.flags & XP_FUNCTION_CYTHON) && xp_is_frame_of(call->frame, code);
    return !binding->at_start ||
           xp_values_read_start(binding, has_frame ? call->frame : NULL, values);
}

/* Notes the start of a call that is hidden, and so has no events to be counted by. */
static void count_hidden(struct xp_thread *thread) {
    xp_hit_costs.are_counted = true;
    xp_hits_add(thread, xp_hit_costs.begin_ns);
}

void xp_call_start_with_values(const void *frame, struct xp_function function, PyObject *code) {
    struct xp_call *call = xp_frames_add(frame);
    struct xp_bytes values = {0};
    if (!XP_LIKELY(call && !call->function.flags))
        return xp_call_start_in_full(frame, function, code);
    call->function = function;
    if (!read_values(call, code, &values))
        count_hidden(xp_own_thread);
    else if (!xp_call_write_quickly(function, 0, call->span.id = ++xp_python.last_span_id, 0,
                                    values))
        begin(call, values);
}

void xp_call_start_in_full(const void *frame, struct xp_function function, PyObject *code) {
    struct xp_thread *thread = xp_this_thread();
    bool is_shown = function.flags & XP_FUNCTION_SELECTED &&
                    (function.flags & XP_FUNCTION_REVEALS || !is_hidden(thread));
    struct xp_call fresh = {.frame = frame, .function = function};
    bool has_frame = !(function.flags & XP_FUNCTION_CYTHON);
    if (is_shown && has_frame && function.name && xp_python.options & XP_LABEL_ARGS)
        fresh.label = label_of(function, code, frame);
    if (is_shown && has_frame && function.flags & XP_FUNCTION_RESUMABLE &&
        xp_py.minor >= XP_FIRST_WITH_MONITORING)
        fresh.watcher = watch_generator(frame);
    struct xp_call *call = XP_LIKELY(xp_python.epoch) ? xp_frames_add(frame) : NULL;
    if (!XP_LIKELY(call)) {
        if (is_shown)
            xp_count_drop();
        return release(&fresh);
    }
    if (holds_anything(call)) /* The end of the frame's last call was never seen. */
        release(call);
    *call = fresh;
    if (function.flags & XP_FUNCTION_RULES)
        take_rule(thread, call);
    struct xp_bytes values = {0};
    if (is_shown && xp_values_are_wanted)
        is_shown = read_values(call, code, &values);
    if (is_shown && XP_LIKELY(function.name)) {
        begin(call, values);
    } else if (function.flags & XP_FUNCTION_CALIBRATES) {
        call->span.start_ns = xp_quick_now_ns();
    } else if (is_shown) {
        xp_count_drop();
    } else {
        count_hidden(thread);
    }
}

static inline struct xp_bytes read_result(unsigned wanted, struct xp_function function,
                                          struct xp_ending ending) {
    return wanted
               ? xp_values_read_return(wanted, ending.result, function.flags & XP_FUNCTION_CYTHON)
               : (struct xp_bytes){0};
}

/* Writes the end of a call that was under way before the hooks were set. */
static void end_unmatched(struct xp_function function, struct xp_ending ending, uint64_t end_ns) {
    /* A generator that is unwinding may have been ended just before, as it was freed. */
    if (!function.name || xp_python.options & XP_PYTHON_FROM_START || xp_python.min_duration_ns ||
        (!ending.result && function.flags & XP_FUNCTION_RESUMABLE) || is_hidden(xp_own_thread))
        return;
    struct xp_draft draft = draft_of(function, NULL);
    unsigned wanted =
        xp_values_are_wanted && ending.code ? xp_values_binding(ending.code)->at_return : 0;
    const struct xp_bytes values = read_result(wanted, function, ending);
    draft.values = &values;
    xp_python_end(&draft, (struct xp_python_span){.id = ++xp_python.last_span_id}, end_ns);
}

static inline void end(const struct xp_call *call, struct xp_ending ending, uint64_t end_ns) {
    const struct xp_bytes values = read_result(call->values_at_return, call->function, ending);
    if (values.size && xp_call_ends_as_usual(call) &&
        xp_call_write_quickly(call->function, XP_IS_END, call->span.id, end_ns, values))
        return;
    struct xp_draft draft = draft_of(call->function, call->label);
    draft.values = &values;
    xp_python_end(&draft, call->span, end_ns);
}

void xp_call_finish_in_full(const void *frame, struct xp_function function, struct xp_ending ending,
                            uint64_t end_ns) {
    struct xp_call *call = xp_frames_find(frame);
    if (!XP_LIKELY(call))
        return end_unmatched(function, ending, end_ns);
    if (XP_LIKELY(call->span.id)) {
        end(call, ending, end_ns);
    } else if (function.flags & XP_FUNCTION_CALIBRATES) {
        xp_calibration_note_span(end_ns - call->span.start_ns);
    } else {
        xp_hits_add(xp_own_thread, xp_hit_costs.end_ns);
    }
    if (function.flags & XP_FUNCTION_RULES)
        give_up_rule(call);
    if (holds_anything(call))
        release(call);
    xp_frames_remove(call);
}

void xp_call_resume(const void *frame, struct xp_function function) {
    struct xp_call *call = xp_frames_add(frame);
    if (call) {
        call->function = function;
        take_rule(xp_this_thread(), call);
    }
}

void xp_call_suspend(const void *frame) {
    const struct xp_call *call = xp_frames_find(frame);
    if (call)
        give_up_rule(call);
}

static void disown(struct xp_call *call) {
    call->span.id = 0;
}

void xp_calls_disown(void) {
    xp_frames_each(disown);
}

void xp_calls_forget(void) {
    xp_frames_clear(release);
}

void xp_calls_abandon(void) {
    xp_frames_clear(free_values);
}
