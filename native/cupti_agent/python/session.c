/* SPDX-License-Identifier: Apache-2.0 */
#include "python/session.h"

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
#include "python/monitoring.h"
#include "python/profile.h"
#include "core/totals.h"

enum { UNHOOK_MS = 1000, START_UP_MS = 3000 };

struct xp_python xp_python;
struct xp_python_plan *xp_python_plan;

static uint32_t refused_epoch;
static uint64_t config_hash;
static bool has_call_hooks;

static void leave_ring(struct xp_ring *const *ring) {
    if (*ring)
        xp_leave(xp_own_thread);
}

static struct xp_ring *enter_ring(uint32_t epoch) {
    struct xp_thread *thread = xp_this_thread();
    struct xp_writer *writer = xp_enter_ring(thread);
    if (writer && thread->epoch != epoch)
        xp_leave(thread);
    return writer && thread->epoch == epoch ? writer->recording->ring : NULL;
}

/* NULL if that recording is over. No Python may be called while it is held. */
#define RING_OF(epoch)                                                                             \
    __attribute__((cleanup(leave_ring))) struct xp_ring *const ring = enter_ring(epoch)

static void report(uint32_t epoch, enum xp_python_state state, const char *detail) {
    RING_OF(epoch);
    if (!ring)
        return;
    ring->python.minor = xp_py.minor;
    snprintf((char *)ring->python.detail, sizeof(ring->python.detail), "%s", detail);
    xp_store(&ring->python.state, state, RELEASE);
}

void xp_python_count(struct xp_python_status counts) {
    RING_OF(xp_python.epoch);
    if (!ring)
        return;
    ring->python.displaced += counts.displaced;
    ring->python.missed_threads += counts.missed_threads;
    ring->python.cost_ns = counts.cost_ns ? counts.cost_ns : ring->python.cost_ns;
    ring->python.hit_cost_ns = counts.cost_ns ? counts.hit_cost_ns : ring->python.hit_cost_ns;
    ring->python.too_short += counts.too_short;
}

_Static_assert((int)XP_ENTRY_CALL >= (int)XP_GPU_KINDS,
               "a total's kind must tell Python's entries from GPU work");

static void add_to_total(const struct xp_draft *draft, uint64_t ns, struct xp_hit_totals at_begin,
                         struct xp_hit_totals at_end) {
    RING_OF(xp_python.epoch);
    if (!ring || xp_load(&ring->are_totals_suspended, RELAXED))
        return;
    const struct xp_recording *recording = xp_own_thread->writer.recording;
    struct xp_gpu_key key = {
        .kind = draft->type,
        .name = draft->registered
                    ? xp_registry_intern(draft->registered, recording, true)
                    : xp_ring_intern(ring, draft->text.chars, draft->text.bytes, true),
        .device =
            draft->domain ? xp_registry_intern(xp_registry_at(draft->domain), recording, true) : 0,
    };
    XP_HOLD(&xp_process->totals_lock);
    struct xp_total *total = xp_totals_add(recording, key, ns);
    if (total && at_end.thread && at_end.thread == at_begin.thread) {
        total->hits += at_end.count - at_begin.count;
        total->hits_ns += at_end.cost_ns - at_begin.cost_ns;
        total->count_with_hits++;
    }
}

void xp_python_end(struct xp_draft *draft, struct xp_python_span span, uint64_t end_ns) {
    draft->id = span.id;
    struct xp_hit_totals hits = xp_hits_add(xp_own_thread, xp_hit_costs.end_ns);
    bool is_exempt = draft->type == XP_ENTRY_GC && xp_python.options & XP_PYTHON_EVERY_GC;
    if (span.start_ns && !is_exempt && end_ns - span.start_ns < xp_python.min_duration_ns)
        return xp_python_count((struct xp_python_status){.too_short = 1});
    if (xp_python.options & XP_PYTHON_TOTALS)
        return add_to_total(draft, end_ns - span.start_ns, span.hits, hits);
    if (span.start_ns) {
        draft->ts_ns = span.start_ns;
        xp_hits_write(draft, span.hits);
        span.is_dropped = !xp_python_write(draft);
    }
    xp_hits_write(draft, hits);
    draft->flags |= XP_IS_END;
    draft->ts_ns = end_ns;
    if (span.is_dropped)
        xp_count_drop();
    else
        xp_python_write(draft);
}

struct config {
    char *bytes;
    size_t size;
    uint64_t min_duration_ns;
};

static void free_config(const struct config *config) {
    free(config->bytes);
}

static struct config copy_config(uint32_t epoch) {
    RING_OF(epoch);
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
    xp_calls_forget();
    xp_functions_deinit();
    xp_py.PyErr_Clear();
}

static enum xp_python_state hook(struct config config) {
    XP_OWNED parsed = xp_py.PyMarshal_ReadObjectFromString(config.bytes, (ssize_t)config.size);
    PyObject *globs, *include, *exclude, *qualnames;
    if (!parsed || !xp_py.PyArg_ParseTuple(parsed, "IOOOO", &xp_python.options, &globs, &include,
                                           &exclude, &qualnames))
        return XP_PYTHON_FAILED;
    /* With any minimum, a span waits for its end. */
    xp_python.min_duration_ns =
        config.min_duration_ns ? config.min_duration_ns : !!(xp_python.options & XP_PYTHON_TOTALS);
    if (xp_py.PyTuple_Size(globs) > 0) {
        if (!xp_calibrate_unhooked() || !xp_functions_init(globs, include, exclude, qualnames))
            return XP_PYTHON_FAILED;
        has_call_hooks = true;
        enum xp_python_state state = xp_py.minor >= XP_FIRST_WITH_MONITORING
                                         ? xp_monitoring_install()
                                         : xp_profile_install();
        if (state != XP_PYTHON_HOOKED)
            return state;
    }
    bool is_whole = (!(xp_python.options & XP_PYTHON_GC) || xp_gc_install()) &&
                    (!(xp_python.options & XP_PYTHON_ANNOTATIONS) || xp_annotations_install());
    return is_whole ? XP_PYTHON_HOOKED : XP_PYTHON_FAILED;
}

static void forget_interpreter(void) {
    xp_py_life++;
    if (xp_python.epoch && xp_python.epoch == xp_load(&xp_python_plan->epoch, RELAXED))
        report(xp_python.epoch, XP_PYTHON_FINALISED, "");
    /* The next interpreter of a launched command hooks itself. */
    if (xp_python.epoch && !(xp_python.options & XP_PYTHON_FROM_START))
        refused_epoch = xp_python.epoch;
    xp_python.epoch = has_call_hooks = 0;
    xp_calls_abandon();
    xp_functions_abandon();
}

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

/* It may let the GIL go, and what is wanted may change meanwhile. */
static void reconcile(void) {
    XP_KEEP_ERRNO;
    if (xp_python_plan->is_changing_hooks)
        return;
    xp_python_plan->is_changing_hooks = true;
    for (uint32_t epoch; (epoch = wanted_epoch()) != xp_python.epoch;)
        serve(epoch);
    xp_python_plan->is_changing_hooks = false;
}

bool xp_python_catch_up(bool may_unhook) {
    if (!xp_python.epoch)
        return false;
    xp_process_start();
    if (may_unhook || (wanted_epoch() && xp_process->has_joined))
        reconcile();
    /* Only now, since hooks that go have a last report to make. */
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
        xp_profile_adopt_threads(); /* or this one would count as missed */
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

static void end_help(void) {
    xp_add(&xp_python_plan->helpers, -1, RELEASE);
}

static void *help(void *library) {
    if (!library || is_supported(library)) {
        for (int ms = 0; library && ms < START_UP_MS && !xp_py.Py_IsInitialized(); ms++)
            xp_sleep_briefly();
        if (!xp_python_with_gil(reconcile))
            report(xp_load(&xp_python_plan->epoch, SEQ_CST), XP_PYTHON_NOT_RUNNING, "");
    }
    free(library);
    end_help();
    return NULL;
}

static int send_helper(char *library) {
    xp_add(&xp_python_plan->helpers, 1, RELAXED);
    int error = xp_spawn(help, library);
    if (error) {
        end_help();
        free(library);
    }
    return error;
}

static void init(void) {
    xp_python_plan = xp_process_state(sizeof(*xp_python_plan));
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

/* It waits a second at most. If the GIL is not free by then, the hooks go when it is. */
static bool disarm(bool may_wait) {
    xp_store(&xp_python_plan->epoch, 0, SEQ_CST);
    if (!xp_load(&xp_python.epoch, RELAXED) || xp_load(&xp_python_plan->helpers, ACQUIRE))
        return true;
    if (may_wait && !send_helper(NULL)) {
        for (int ms = 0; ms < UNHOOK_MS && xp_load(&xp_python_plan->helpers, ACQUIRE); ms++)
            xp_sleep_briefly();
    } else if (!xp_python_plan->has_asked_to_unhook) {
        xp_python_plan->has_asked_to_unhook = true;
        xp_python_call_soon(reconcile_on_main_thread);
    }
    return true;
}

/* It answers at once, since the wait for the GIL has no bound. */
static bool obey(const struct xp_request *request, struct xp_reply *reply) {
    if (request->type != XP_REQUEST_HOOK_PYTHON)
        return false;
    char *library = strdup((const char *)request->path);
    xp_reply_with(reply, library ? send_helper(library) : ENOMEM);
    return true;
}

const struct xp_source xp_python_source = {
    .init = init,
    .arm = arm,
    .disarm = disarm,
    .obey = obey,
};

void xp_python_start_with_interpreter(const void *caller) {
    Dl_info image = {.dli_fname = ""};
    dladdr(caller, &image);
    bool is_library = image.dli_fname && strstr(image.dli_fname, "libpython");
    if (is_supported(is_library ? image.dli_fname : ""))
        reconcile();
}
