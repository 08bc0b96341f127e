/* SPDX-License-Identifier: Apache-2.0 */
#include "python/source.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/hash.h"
#include "core/own_threads.h"
#include "python/annotations.h"
#include "python/calibration.h"
#include "python/calls.h"
#include "python/gc.h"
#include "python/http/servers.h"
#include "python/monitoring.h"
#include "python/profile.h"
#include "python/quick_clock.h"
#include "python/state.h"
#include "python/tasks/tasks.h"
#include "python/values/values.h"

enum { UNHOOK_MS = 1000, START_UP_MS = 3000 };

/* The hooks could not be set for this recording, or are not to be set again. */
static uint32_t refused_epoch;
static uint64_t config_hash;
static bool has_call_hooks;

/* Writes the state of the hooks into the ring, unless that recording is over. */
static void report(uint32_t epoch, enum xp_python_state state, const char *detail) {
    XP_RING_OF(epoch);
    if (!ring)
        return;
    ring->python.minor = xp_py.minor;
    snprintf((char *)ring->python.detail, sizeof(ring->python.detail), "%s", detail);
    xp_store(&ring->python.state, state, RELEASE);
}

struct config {
    char *bytes;
    size_t size;
    uint64_t min_duration_ns;
};

static void free_config(const struct config *config) {
    free(config->bytes);
}

/* Copies the configuration out of the ring, which may be unmapped while Python runs. */
static struct config copy_config(uint32_t epoch) {
    XP_RING_OF(epoch);
    const struct xp_recording *recording = ring ? xp_own_thread->writer.recording : NULL;
    size_t size = recording ? recording->config_bytes : 0;
    char *bytes = size ? malloc(size) : NULL;
    if (!bytes)
        return (struct config){0};
    memcpy(bytes, (char *)ring + xp_config_offset(recording->chunks, recording->wanted), size);
    return (struct config){bytes, size, recording->min_duration_ns};
}

static void unhook(void) {
    if (has_call_hooks && xp_py.minor >= XP_FIRST_WITH_MONITORING)
        xp_monitoring_remove();
    else if (has_call_hooks)
        xp_profile_remove();
    has_call_hooks = xp_hit_costs.are_counted = false;
    xp_gc_remove();
    xp_annotations_remove();
    xp_servers_forget();
    xp_tasks_remove();
    xp_calls_forget();
    xp_functions_deinit();
    xp_values_deinit();
    xp_py.PyErr_Clear();
}

static enum xp_python_state hook(struct config config) {
    XP_OWNED parsed = xp_py.PyMarshal_ReadObjectFromString(config.bytes, (ssize_t)config.size);
    PyObject *globs, *include, *exclude, *qualnames, *values;
    if (!parsed || !xp_py.PyArg_ParseTuple(parsed, "IOOOOO", &xp_python.options, &globs, &include,
                                           &exclude, &qualnames, &values))
        return XP_PYTHON_FAILED;
    /* Under any minimum duration a span is held until its end, which totals need too. */
    xp_python.min_duration_ns =
        config.min_duration_ns ? config.min_duration_ns : !!(xp_python.options & XP_PYTHON_TOTALS);
    /* Tasks that only explain other spans are no reason to go without those. */
    if (xp_python.options & XP_PYTHON_TASKS && !xp_tasks_install() &&
        !(xp_python.options & XP_PYTHON_EXPLAINS_TASKS))
        return xp_py.PyErr_Occurred() ? XP_PYTHON_FAILED : XP_PYTHON_UNSUPPORTED;
    xp_py.PyErr_Clear();
    if (xp_python.options & XP_PYTHON_REQUESTS && !xp_servers_watch())
        return xp_py.PyErr_Occurred() ? XP_PYTHON_FAILED : XP_PYTHON_UNSUPPORTED;
    if (xp_py.PyTuple_Size(globs) > 0) {
        enum xp_python_state state = xp_values_init(values);
        if (state != XP_PYTHON_HOOKED)
            return state;
        if (!xp_calibrate_unhooked() || !xp_functions_init(globs, include, exclude, qualnames))
            return XP_PYTHON_FAILED;
        has_call_hooks = true;
        state = xp_py.minor >= XP_FIRST_WITH_MONITORING ? xp_monitoring_install()
                                                        : xp_profile_install();
        if (state != XP_PYTHON_HOOKED)
            return state;
    }
    bool is_whole = (!(xp_python.options & XP_PYTHON_GC) || xp_gc_install()) &&
                    (!(xp_python.options & XP_PYTHON_ANNOTATIONS) || xp_annotations_install());
    return is_whole ? XP_PYTHON_HOOKED : XP_PYTHON_FAILED;
}

/* Drops all that refers to the interpreter's objects. CPython calls this once it has been
 * finalised. */
static void forget_interpreter(void) {
    xp_py_life++;
    if (xp_python.epoch && xp_python.epoch == xp_load(&xp_python_plan->epoch, RELAXED))
        report(xp_python.epoch, XP_PYTHON_FINALISED, "");
    /* The next interpreter of a launched command hooks itself. */
    if (xp_python.epoch && !(xp_python.options & XP_PYTHON_FROM_START))
        refused_epoch = xp_python.epoch;
    xp_python.epoch = has_call_hooks = 0;
    xp_servers_forget();
    xp_tasks_abandon();
    xp_calls_abandon();
    xp_functions_abandon();
    xp_values_abandon();
}

/* Removes the hooks of any other recording, and sets those of the recording with this epoch, if
 * any. */
static void serve(uint32_t epoch) {
    static unsigned watched_life;
    __attribute__((cleanup(free_config))) const struct config config = copy_config(epoch);
    uint64_t hash = config.bytes ? xp_hash(config.bytes, (uint32_t)config.size) : 0;
    /* A forked child that has joined its parent's recording keeps the hooks. */
    if (xp_python.epoch && hash == config_hash && xp_process->has_joined) {
        xp_calls_disown();
        xp_python.epoch = epoch;
        return report(epoch, XP_PYTHON_HOOKED, xp_py.Py_GetVersion());
    }
    if (xp_python.epoch) {
        unhook();
        report(xp_python.epoch, XP_PYTHON_UNHOOKED, xp_py.Py_GetVersion());
    }
    if (!(xp_python.epoch = config.bytes ? epoch : 0)) {
        refused_epoch = epoch;
        return report(epoch, XP_PYTHON_FAILED, "MemoryError");
    }
    if (watched_life != xp_py_life && xp_py.Py_AtExit(forget_interpreter) == 0)
        watched_life = xp_py_life;
    config_hash = hash;
    xp_quick_clock_reset();
    enum xp_python_state state = hook(config);
    if (state == XP_PYTHON_HOOKED && has_call_hooks)
        xp_calibrate_hooked();
    PyObject *error = xp_py.PyErr_Occurred();
    report(epoch, state, error ? xp_py_type_name(error) : xp_py.Py_GetVersion());
    xp_py.PyErr_Clear();
    if (state != XP_PYTHON_HOOKED) {
        unhook();
        refused_epoch = epoch;
        xp_python.epoch = 0;
    }
}

static uint32_t wanted_epoch(void) {
    uint32_t epoch = xp_load(&xp_python_plan->epoch, SEQ_CST);
    return epoch == refused_epoch || !xp_lifeline_holds() ? 0 : epoch;
}

/* Brings the hooks into line with the recording. It repeats, because it may let the GIL go, and
 * what is wanted may change meanwhile. */
static void reconcile(void) {
    XP_KEEP_ERRNO;
    if (xp_python_plan->is_changing_hooks)
        return;
    xp_python_plan->is_changing_hooks = true;
    for (uint32_t epoch; (epoch = wanted_epoch()) != xp_python.epoch;)
        serve(epoch);
    xp_python_plan->is_changing_hooks = false;
}

/* Does the work of xp_python_is_live when the hooks and the recording do not agree. */
static bool catch_up(bool may_unhook) {
    if (!xp_python.epoch)
        return false;
    xp_process_start();
    if (may_unhook || (wanted_epoch() && xp_process->has_joined))
        reconcile();
    /* Finish the recording only here, since hooks that are removed have a last report to make. */
    return xp_recording_refresh() && xp_python.epoch && xp_python.epoch == wanted_epoch();
}

void xp_python_call_soon(int (*body)(void *)) {
    if (xp_py.Py_IsInitialized())
        xp_py.Py_AddPendingCall(body, NULL);
}

bool xp_python_with_gil(void (*body)(void)) {
    if (!xp_py.Py_IsInitialized())
        return false;
    int gil = xp_py.PyGILState_Ensure();
    if (has_call_hooks && xp_py.minor < XP_FIRST_WITH_MONITORING)
        xp_profile_adopt_threads(); /* Otherwise this thread would count as missed. */
    body();
    xp_py.PyGILState_Release(gil);
    return true;
}

static bool is_supported(const char *library) {
    uint32_t epoch = xp_load(&xp_python_plan->epoch, SEQ_CST);
    bool is_loaded = xp_py_load(library);
    if (!is_loaded || !xp_py.minor)
        report(epoch, XP_PYTHON_UNSUPPORTED, is_loaded ? xp_py.Py_GetVersion() : "");
    return is_loaded && xp_py.minor;
}

static void end_helper(void) {
    xp_add(&xp_python_plan->helpers, -1, RELEASE);
}

/* Reconciles the hooks on a thread of the agent's. `library` is NULL when they are to be
 * removed. */
static void *run_helper(void *library) {
    if (!library || is_supported(library)) {
        for (int ms = 0; library && ms < START_UP_MS && !xp_py.Py_IsInitialized(); ms++)
            xp_sleep_briefly();
        if (!xp_python_with_gil(reconcile))
            report(xp_load(&xp_python_plan->epoch, SEQ_CST), XP_PYTHON_NOT_RUNNING, "");
    }
    free(library);
    end_helper();
    return NULL;
}

static int start_helper(char *library) {
    xp_add(&xp_python_plan->helpers, 1, RELAXED);
    int error = xp_spawn(run_helper, library);
    if (error) {
        end_helper();
        free(library);
    }
    return error;
}

static void init(void) {
    xp_python_plan = xp_process_state(sizeof(*xp_python_plan));
    xp_python_catch_up = catch_up;
}

static void arm(const struct xp_recording *recording) {
    xp_python_plan->has_asked_to_unhook = false;
    if (recording->wanted & XP_WANT_PYTHON)
        xp_store(&xp_python_plan->epoch, recording->epoch, SEQ_CST);
}

static int reconcile_on_main_thread(void *unused) {
    (void)unused;
    reconcile();
    return 0;
}

/* Has the hooks removed, and waits a second at most for that. If the GIL is not free by then, they
 * are removed once it is. */
static bool disarm(bool may_wait) {
    xp_store(&xp_python_plan->epoch, 0, SEQ_CST);
    if (!xp_load(&xp_python.epoch, RELAXED) || xp_load(&xp_python_plan->helpers, ACQUIRE))
        return true;
    if (may_wait && !start_helper(NULL)) {
        for (int ms = 0; ms < UNHOOK_MS && xp_load(&xp_python_plan->helpers, ACQUIRE); ms++)
            xp_sleep_briefly();
    } else if (!xp_python_plan->has_asked_to_unhook) {
        xp_python_plan->has_asked_to_unhook = true;
        xp_python_call_soon(reconcile_on_main_thread);
    }
    return true;
}

/* Starts a helper thread that sets the hooks. The reply is sent before the hooks are set, since the
 * wait for the GIL has no bound. */
static bool handle_request(const struct xp_request *request, struct xp_reply *reply) {
    if (request->type != XP_REQUEST_HOOK_PYTHON)
        return false;
    char *library = strdup((const char *)request->path);
    xp_reply_with(reply, library ? start_helper(library) : ENOMEM);
    return true;
}

const struct xp_source xp_python_source = {
    .init = init,
    .arm = arm,
    .disarm = disarm,
    .handle_request = handle_request,
};

void xp_python_start_with_interpreter(const void *caller) {
    Dl_info image = {.dli_fname = ""};
    dladdr(caller, &image);
    bool is_library = image.dli_fname && strstr(image.dli_fname, "libpython");
    if (is_supported(is_library ? image.dli_fname : ""))
        reconcile();
}
