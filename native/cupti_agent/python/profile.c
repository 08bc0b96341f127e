/* SPDX-License-Identifier: Apache-2.0 */
#include "python/profile.h"

#include <string.h>

#include "core/own_threads.h"
#include "python/calls.h"
#include "python/cython.h"

enum { CALL = 0, RETURN = 3, C_CALL = 4 };
enum { RETURN_VALUE = 83, RESUME = 151, PATIENCE_MS = 50 };

static void *interpreter;
static uint64_t last_thread_id;
static PyObject *last_instruction_name, *bytecode_name;
static bool is_installed;

static xp_py_profiler on_event;

static xp_py_profiler *hook_of(PyThreadState *thread) {
    return xp_py_field(thread, xp_py.minor == 11 ? 64 : 56);
}

/* Says whether a thread's state is ready to be read. 3.11 links it into the list, without the GIL,
 * before it fills it in. */
static bool is_filled_in(PyThreadState *thread) {
    return xp_py.minor != 11 || xp_load((int *)((char *)thread + 24), ACQUIRE);
}

/* Returns the oldest thread whose id is above `id`. The list has the newest first. Each search
 * starts afresh, as hooking may let the GIL go. */
static PyThreadState *oldest_after(uint64_t id) {
    PyThreadState *oldest = NULL, *thread = xp_py.PyInterpreterState_ThreadHead(interpreter);
    for (int ms = 0; thread && !is_filled_in(thread); ms++) {
        if (ms == PATIENCE_MS)
            return NULL;
        xp_sleep_briefly();
    }
    for (; thread && xp_py.PyThreadState_GetID(thread) > id;
         thread = xp_py.PyThreadState_Next(thread))
        oldest = thread;
    return oldest;
}

static bool hook_threads(bool is_first) {
    for (PyThreadState *thread; is_installed && (thread = oldest_after(last_thread_id));) {
        uint64_t id = xp_py.PyThreadState_GetID(thread), come_and_gone = id - last_thread_id - 1;
        bool is_taken = hook_of(thread);
        last_thread_id = id;
        if (!is_taken && xp_py._PyEval_SetProfile(thread, on_event, NULL))
            return false;
        XP_OWNED frame = is_first ? NULL : xp_py.PyThreadState_GetFrame(thread);
        if (!is_first)
            xp_python_count((struct xp_python_status){
                .displaced = is_taken, .missed_threads = (uint32_t)come_and_gone + !!frame});
    }
    return true;
}

/* Hooks the threads that are new, and counts a failure as a missed thread. A thread that Python
 * starts has its state before the call that starts it returns, and no GIL until after. One that C
 * code starts can be hooked only by a thread that happens to run. */
void xp_profile_adopt_threads(void) {
    if (!hook_threads(false)) {
        xp_py.PyErr_Clear();
        xp_python_count((struct xp_python_status){.missed_threads = 1});
    }
}

static inline bool has_new_thread(void) {
    PyThreadState *newest = xp_py.PyInterpreterState_ThreadHead(interpreter);
    return newest && xp_py.PyThreadState_GetID(newest) > last_thread_id;
}

/* Returns the opcode that the frame last reached, with its argument in the next byte, or -1 before
 * the first. */
static int last_instruction(PyObject *frame, PyObject *code) {
    XP_OWNED place = xp_py.PyObject_GetAttr(frame, last_instruction_name);
    XP_OWNED bytecode = place ? xp_py.PyObject_GetAttr(code, bytecode_name) : NULL;
    long offset = bytecode ? xp_py.PyLong_AsLong(place) : -1;
    xp_py.PyErr_Clear();
    if (offset < 0 || offset + 1 >= xp_py.PyBytes_Size(bytecode))
        return -1;
    const unsigned char *bytes = (unsigned char *)xp_py.PyBytes_AsString(bytecode) + offset;
    return bytes[0] | bytes[1] << 8;
}

static inline void count_idle_hit(void) {
    xp_hits_add(xp_own_thread, xp_hit_costs.idle_ns);
}

/* Handles a generator or a coroutine. The hook gets each resumption as a call, and each yield as a
 * return. */
static void on_resumable(PyObject *frame, PyObject *code, struct xp_function function, int what,
                         PyObject *value) {
    bool rules = function.flags & XP_FUNCTION_RULES;
    if (what == RETURN && (!value || (last_instruction(frame, code) & 0xff) == RETURN_VALUE))
        xp_call_finish(frame, function, (struct xp_ending){code, value});
    else if (what == RETURN && rules)
        xp_call_suspend(frame);
    else if (what == CALL && last_instruction(frame, code) == (xp_py.minor == 11 ? RESUME : -1))
        xp_call_start(frame, function, code);
    else if (what == CALL && rules)
        xp_call_resume(frame, function);
    else
        count_idle_hit();
}

/* Says whether a C function may replace the hook. If it does, the hook never sees its return. */
static inline bool may_set_profile(PyObject *callable) {
    const PyMethodDef *definition =
        xp_py_is(callable, xp_py.PyCFunction_Type) ? xp_py_field(callable, 16) : NULL;
    const char *name = definition ? definition->name : "";
    return (*name == 's' && strcmp(name, "setprofile") == 0) ||
           (*name == 'e' && strcmp(name, "enable") == 0);
}

static int on_event(PyObject *self, PyObject *frame, int what, PyObject *value) {
    (void)self;
    if (what != CALL && what != RETURN) {
        count_idle_hit();
        if (may_set_profile(value) && xp_python_is_live(true))
            xp_python_count((struct xp_python_status){.displaced = what == C_CALL ? 1 : -1});
        if (what != C_CALL && has_new_thread() && xp_python_is_live(true))
            xp_profile_adopt_threads();
        return 0;
    }
    if (!xp_python_is_live(true))
        return 0;
    XP_OWNED code = xp_py.PyFrame_GetCode(frame);
    struct xp_function function = xp_function_of(code);
    if (!function.flags || function.flags & XP_FUNCTION_UNCLASSIFIED)
        count_idle_hit();
    else if (function.flags & XP_FUNCTION_CYTHON && what == CALL)
        xp_cython_start(xp_py.PyEval_GetFrame(), function, code);
    else if (function.flags & XP_FUNCTION_CYTHON)
        xp_cython_finish(xp_py.PyEval_GetFrame(), function, code, value);
    else if (function.flags & XP_FUNCTION_RESUMABLE)
        on_resumable(frame, code, function, what, value);
    else if (what == CALL)
        xp_call_start(frame, function, code);
    else
        xp_call_finish(frame, function, (struct xp_ending){code, value});
    return 0;
}

/* Counts the threads that were missed, which a new state's id gives away, and those that have lost
 * the hook to a profiler written in C. */
static void take_census(void) {
    PyThreadState *newest = xp_py.PyThreadState_New(interpreter);
    int displaced = 0;
    xp_profile_adopt_threads();
    for (PyThreadState *thread = newest; thread; thread = xp_py.PyThreadState_Next(thread))
        if (hook_of(thread) != on_event)
            displaced++;
    xp_python_count((struct xp_python_status){.displaced = displaced});
    if (newest) {
        xp_py.PyThreadState_Clear(newest);
        xp_py.PyThreadState_Delete(newest);
    }
}

static PyObject *on_exit_census(PyObject *self, PyObject *const *arguments, ssize_t count) {
    (void)self, (void)arguments, (void)count;
    if (is_installed && xp_python_is_live(false))
        take_census();
    return xp_py_keep(xp_py._Py_NoneStruct);
}

static bool call_atexit(const char *method) {
    static struct xp_py_builtin census = XP_PY_BUILTIN(on_exit_census);
    XP_OWNED module = xp_py.PyImport_ImportModule("atexit");
    return module &&
           xp_py_done(xp_py.PyObject_CallMethod(module, method, "O", xp_py_builtin(&census)));
}

enum xp_python_state xp_profile_install(void) {
    interpreter = xp_py.PyInterpreterState_Main();
    is_installed = false;
    last_instruction_name = xp_py.PyUnicode_InternFromString("f_lasti");
    bytecode_name = xp_py.PyUnicode_InternFromString("co_code");
    for (PyThreadState *thread = oldest_after(0); thread;
         thread = oldest_after(xp_py.PyThreadState_GetID(thread)))
        if (hook_of(thread))
            return XP_PYTHON_IN_USE;
    last_thread_id = 0;
    is_installed = last_instruction_name && bytecode_name && call_atexit("register");
    return is_installed && hook_threads(true) ? XP_PYTHON_HOOKED : XP_PYTHON_FAILED;
}

void xp_profile_remove(void) {
    if (!is_installed)
        return;
    take_census();
    is_installed = false;
    uint64_t id = 0;
    for (PyThreadState *thread; (thread = oldest_after(id));) {
        id = xp_py.PyThreadState_GetID(thread);
        if (hook_of(thread) == on_event && xp_py._PyEval_SetProfile(thread, NULL, NULL))
            xp_py.PyErr_Clear();
    }
    call_atexit("unregister");
    xp_py.PyErr_Clear();
}
