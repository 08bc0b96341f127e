/* SPDX-License-Identifier: Apache-2.0 */
#include "nvtx/package.h"

#include <dlfcn.h>
#include <string.h>

#include "core/own_threads.h"
#include "core/recording.h"
#include "python/api.h"
#include "python/source.h"

enum { PATIENCE_MS = 1000 };

__asm__(".pushsection .rodata\n"
        "xp_package_source: .incbin \"nvtx/package.py\"\n"
        ".byte 0\n"
        ".popsection");
extern const char xp_package_source[] __attribute__((visibility("hidden")));

/* The package's code lies between these. */
static const char *image_start, *image_data;
static bool is_wanted;
/* This is true while the package believes that it has a tool. */
static bool is_enabled;
static bool is_prepared, has_asked_to_end;
static int outcome;

void xp_package_note_image(const void *data) {
    Dl_info image;
    if (dladdr(data, &image) && image.dli_fname && strstr(image.dli_fname, "/nvtx/_lib/lib.") &&
        xp_py_load("")) {
        xp_store(&image_start, image.dli_fbase, RELAXED);
        xp_store(&image_data, data, RELEASE);
    }
}

static bool is_package_with_gil(const char *caller) {
    return caller < xp_load(&image_data, ACQUIRE) && caller >= xp_load(&image_start, RELAXED) &&
           xp_py.PyGILState_Check();
}

/* Calls a function of package.py, and returns whether it worked. It needs the GIL. */
static bool call(const char *function) {
    enum { FILE_INPUT = 257 };
    static PyObject *globals;
    static unsigned life;
    if (life != xp_py_life) {
        PyObject *fresh = xp_py.Py_BuildValue("{}");
        if (fresh && xp_py_done(xp_py.PyRun_StringFlags(xp_package_source, FILE_INPUT, fresh, fresh,
                                                        NULL))) {
            globals = fresh;
            life = xp_py_life;
        }
    }
    PyObject *found = life == xp_py_life ? xp_py.PyDict_GetItemString(globals, function) : NULL;
    XP_OWNED result = found ? xp_py.PyObject_CallFunctionObjArgs(found, NULL) : NULL;
    bool is_done = result && (result == xp_py._Py_NoneStruct || xp_py.PyLong_AsLong(result) == 1);
    /* Ctrl-C is meant for the program, which gets it again. */
    if (!is_done && xp_py.PyErr_Occurred() &&
        xp_py.PyErr_ExceptionMatches(*(PyObject **)xp_py.PyExc_KeyboardInterrupt))
        xp_py.PyErr_SetInterrupt();
    xp_py.PyErr_Clear();
    return is_done;
}

static bool should_be_enabled(void) {
    return xp_is_preloaded || (xp_is_recording() && xp_load(&is_wanted, RELAXED));
}

/* Disables the package if the recording is over. It needs the GIL. */
static void end_if_over(void) {
    if (!should_be_enabled() && __atomic_exchange_n(&is_enabled, false, __ATOMIC_SEQ_CST))
        call("on_end");
}

bool xp_package_is_enabled(const void *caller) {
    xp_recording_refresh();
    if (!should_be_enabled())
        return false;
    if (is_package_with_gil(caller) && !(is_enabled && is_prepared)) {
        xp_store(&is_enabled, true, SEQ_CST);
        is_prepared = call("on_tool_found");
    }
    return true;
}

/* Disables the package if it registers a string after the recording has ended. Registering is where
 * the package would grow, and the main thread may never run the pending call that would disable
 * it. */
void xp_package_note_registration(const void *caller) {
    if (xp_load(&is_enabled, RELAXED) && !should_be_enabled() && is_package_with_gil(caller))
        end_if_over();
}

static void start_late(void) {
    xp_store(&is_enabled, true, SEQ_CST);
    xp_store(&outcome, call("on_start") ? 0 : EINVAL, RELEASE);
    end_if_over();
}

static void end_on_own_thread(void) {
    end_if_over();
    xp_store(&outcome, 0, RELEASE);
}

static int end_on_main_thread(void *unused) {
    (void)unused;
    end_if_over();
    return 0;
}

static void *take_gil_and_run(void *body) {
    if (!xp_py_load("") || !xp_python_with_gil(body))
        xp_store(&outcome, ENOENT, RELEASE);
    return NULL;
}

/* Runs `body` on a thread of its own, since the wait for the GIL has no bound. */
static int run_with_gil(void (*body)(void)) {
    xp_store(&outcome, ETIMEDOUT, RELAXED);
    int error = xp_spawn(take_gil_and_run, body);
    for (int ms = 0; !error && ms < PATIENCE_MS && xp_load(&outcome, ACQUIRE) == ETIMEDOUT; ms++)
        xp_sleep_briefly();
    return error ? error : xp_load(&outcome, ACQUIRE);
}

int xp_package_refresh(void) {
    return run_with_gil(start_late);
}

void xp_package_arm(bool wanted) {
    xp_store(&is_wanted, wanted, RELAXED);
    has_asked_to_end = false;
}

void xp_package_disarm(bool may_wait) {
    if (xp_is_preloaded || !xp_load(&is_enabled, SEQ_CST))
        return;
    if (may_wait)
        run_with_gil(end_on_own_thread);
    else if (!has_asked_to_end)
        xp_python_call_soon(end_on_main_thread);
    has_asked_to_end = true;
}
