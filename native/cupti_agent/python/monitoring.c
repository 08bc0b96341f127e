/* SPDX-License-Identifier: Apache-2.0 */
#include "python/monitoring.h"

#include "python/calls.h"
#include "python/cython.h"

/* The other tool ids are set aside for debuggers, coverage, profilers and optimisers. */
static const int SPARE_TOOLS[] = {4, 3};
static int tool = -1;
static PyObject *disable;
/* This is a dict, by address, of the code whose resumptions are watched. */
static PyObject *resumed_code;
static long resume_event;

/* Returns the interpreter's own frame. PyEval_GetFrame would allocate an object for each call. */
static inline const void *current_frame(void) {
    enum { C_FRAME_IN_3_12 = 56, CURRENT_FRAME = 72 };
    const PyThreadState *thread = xp_py.PyThreadState_Get();
    return xp_py.minor == 12 ? xp_py_field(xp_py_field(thread, C_FRAME_IN_3_12), 0)
                             : xp_py_field(thread, CURRENT_FRAME);
}

static void set_local_events(PyObject *code, long events) {
    PyObject *monitoring = xp_py.PySys_GetObject("monitoring");
    if (monitoring)
        xp_py_done(
            xp_py.PyObject_CallMethod(monitoring, "set_local_events", "iOl", tool, code, events));
    xp_py.PyErr_Clear();
}

/* Switches PY_RESUME on for one code object. It is never on for all code, because Cython sends it
 * with the exception of a throw or a close already set, and calling any hook then turns that
 * exception into a SystemError. */
static void watch_resumptions_of(PyObject *code) {
    XP_OWNED address = xp_py.PyLong_FromVoidPtr(code);
    if (address && resumed_code && !xp_py.PyDict_GetItem(resumed_code, address) &&
        xp_py.PyDict_SetItem(resumed_code, address, code) == 0)
        set_local_events(code, resume_event);
    xp_py.PyErr_Clear();
}

static void stop_watching_resumptions(void) {
    XP_OWNED all = resumed_code;
    PyObject *address, *code;
    resumed_code = NULL;
    for (ssize_t place = 0; all && xp_py.PyDict_Next(all, &place, &address, &code);)
        set_local_events(code, 0);
}

enum event { START, RETURN, UNWIND, RESUME, THROW, YIELD };

/* Handles an event of a Cython function. It never asks for an event to be disabled, because Cython
 * would apply the answer for a yield to the return. */
static PyObject *on_cython(enum event event, struct xp_function function, PyObject *code,
                           PyObject *result) {
    if (event == START)
        xp_cython_start(current_frame(), function, code);
    else if (event == RETURN || event == UNWIND)
        xp_cython_finish(current_frame(), function, code, result);
    else if (event == YIELD)
        xp_call_suspend(xp_cython_generator(code));
    return xp_py._Py_NoneStruct;
}

/* Handles any event, and returns None or DISABLE. None is immortal, and so needs no new
 * reference. */
static inline __attribute__((always_inline)) PyObject *
on(enum event event, PyObject *const *arguments, ssize_t count) {
    /* Cython starts a generator only to throw into it. Failing lets that exception through. */
    if (event == START && !XP_LIKELY(!xp_py.PyErr_Occurred()))
        return NULL;
    if (!XP_LIKELY(count && arguments[0]->type == xp_py.PyCode_Type && xp_python_is_live(true)))
        return xp_py._Py_NoneStruct;
    struct xp_function function = xp_function_of(arguments[0]);
    if (function.flags & XP_FUNCTION_UNCLASSIFIED)
        return xp_py._Py_NoneStruct;
    PyObject *result = event == RETURN && count > 2 ? arguments[2] : NULL;
    if (function.flags & XP_FUNCTION_CYTHON)
        return on_cython(event, function, arguments[0], result);
    if (!(event >= RESUME ? function.flags & XP_FUNCTION_RULES : function.flags))
        return event == UNWIND || event == THROW ? xp_py._Py_NoneStruct : xp_py_keep(disable);
    if (event == START)
        xp_call_start(current_frame(), function, arguments[0]);
    else if (event == RETURN || event == UNWIND)
        xp_call_finish(current_frame(), function, (struct xp_ending){arguments[0], result});
    else if (event == YIELD)
        xp_call_suspend(current_frame());
    else
        xp_call_resume(current_frame(), function);
    if (event == YIELD)
        watch_resumptions_of(arguments[0]);
    return xp_py._Py_NoneStruct;
}

#define EVENTS(X) X(START) X(RETURN) X(UNWIND) X(RESUME) X(THROW) X(YIELD)
#define CALLBACK(event)                                                                            \
    static PyObject *on_##event(PyObject *self, PyObject *const *arguments, ssize_t count) {       \
        (void)self;                                                                                \
        return on(event, arguments, count);                                                        \
    }
EVENTS(CALLBACK)

#define ROW(event) {"PY_" #event, XP_PY_BUILTIN(on_##event)},
static struct {
    const char *name;
    struct xp_py_builtin callback;
} callbacks[] = {EVENTS(ROW)};

/* Registers or removes the callbacks. Returns the bits of the events that are wanted of all code,
 * or -1. */
static long register_callbacks(PyObject *monitoring, bool is_on) {
    XP_OWNED events = xp_py_attribute(monitoring, "events");
    long all = 0;
    for (size_t index = 0; index < sizeof(callbacks) / sizeof(callbacks[0]); index++) {
        long bit = xp_py_number(events, callbacks[index].name);
        PyObject *callback =
            is_on ? xp_py_builtin(&callbacks[index].callback) : xp_py._Py_NoneStruct;
        if (!xp_py_done(xp_py.PyObject_CallMethod(monitoring, "register_callback", "ilO", tool, bit,
                                                  callback)))
            return -1;
        if (index == RESUME)
            resume_event = bit;
        else
            all |= bit;
    }
    return all;
}

static PyObject *on_check(PyObject *self, PyObject *const *arguments, ssize_t count) {
    enum { INNER_FRAME = 24 };
    (void)self, (void)arguments, (void)count;
    PyObject *frame = xp_py.PyEval_GetFrame();
    return xp_py.Py_BuildValue("i", frame && xp_py_field(frame, INNER_FRAME) == current_frame());
}

/* Says whether current_frame finds the right frame. A patched or specially configured build might
 * differ. */
static bool has_known_layout(void) {
    static struct xp_py_builtin check = XP_PY_BUILTIN(on_check);
    XP_OWNED globals = xp_py.Py_BuildValue("{sO}", "check", xp_py_builtin(&check));
    XP_OWNED is_known = globals ? xp_py_evaluate("check()", globals) : NULL;
    return is_known && xp_py.PyLong_AsLong(is_known);
}

enum xp_python_state xp_monitoring_install(void) {
    PyObject *monitoring = xp_py.PySys_GetObject("monitoring");
    if (!has_known_layout() || !(disable = xp_py_attribute(monitoring, "DISABLE")))
        return xp_py.PyErr_Occurred() ? XP_PYTHON_FAILED : XP_PYTHON_UNSUPPORTED;
    tool = -1;
    for (size_t index = 0; index < 2 && tool < 0; index++) {
        if (xp_py_done(xp_py.PyObject_CallMethod(monitoring, "use_tool_id", "is",
                                                 SPARE_TOOLS[index], "xprobe")))
            tool = SPARE_TOOLS[index];
        xp_py.PyErr_Clear();
    }
    if (tool < 0)
        return XP_PYTHON_IN_USE;
    resumed_code = xp_py.Py_BuildValue("{}");
    long events = resumed_code ? register_callbacks(monitoring, true) : -1;
    /* What an earlier user of the id switched off would otherwise stay off. */
    bool is_on =
        events >= 0 && xp_py_done(xp_py.PyObject_CallMethod(monitoring, "restart_events", NULL)) &&
        xp_py_done(xp_py.PyObject_CallMethod(monitoring, "set_events", "il", tool, events));
    return is_on ? XP_PYTHON_HOOKED : XP_PYTHON_FAILED;
}

void xp_monitoring_remove(void) {
    PyObject *monitoring = xp_py.PySys_GetObject("monitoring");
    if (tool >= 0)
        stop_watching_resumptions();
    if (tool >= 0 && monitoring &&
        xp_py_done(xp_py.PyObject_CallMethod(monitoring, "set_events", "ii", tool, 0))) {
        register_callbacks(monitoring, false);
        xp_py.PyErr_Clear();
        xp_py_done(xp_py.PyObject_CallMethod(monitoring, "free_tool_id", "i", tool));
    }
    xp_py.PyErr_Clear();
    tool = -1;
}
