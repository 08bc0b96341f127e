/* SPDX-License-Identifier: Apache-2.0 */
#include "python/calibration.h"

#include "python/functions.h"
#include "python/hits.h"
#include "python/state.h"

/* The interpreter specialises a function once it has run about eight times. */
enum { ROUNDS = 12, CALLS_A_ROUND = 8 };
static const char ROUND[] = "lambda f: (f(), f(), f(), f(), f(), f(), f(), f())";

static uint64_t unhooked_ns, least_span_ns;

/* Returns how long a call of an empty function with these flags takes, or 0 on failure. */
static uint64_t time_a_call(unsigned flags) {
    XP_OWNED globals = xp_py.Py_BuildValue("{ss}", "__name__", XP_PYTHON_ANNOTATIONS_MODULE);
    XP_OWNED round = globals ? xp_py_evaluate(ROUND, globals) : NULL;
    XP_OWNED empty = round ? xp_py_evaluate("lambda: None", globals) : NULL;
    XP_OWNED code = empty ? xp_py_attribute(empty, "__code__") : NULL;
    if (!code)
        return 0;
    if (flags)
        xp_function_remember(code, (struct xp_function){.flags = flags});
    uint64_t least_ns = UINT64_MAX;
    for (int count = 0; count < ROUNDS; count++) {
        uint64_t start_ns = xp_now_ns();
        if (!xp_py_done(xp_py.PyObject_CallFunctionObjArgs(round, empty, NULL)))
            return 0;
        uint64_t ns = xp_now_ns() - start_ns;
        least_ns = ns < least_ns ? ns : least_ns;
    }
    return least_ns / CALLS_A_ROUND + 1;
}

static uint64_t excess(uint64_t ns, uint64_t over_ns) {
    return ns > over_ns ? ns - over_ns : 0;
}

bool xp_calibrate_unhooked(void) {
    unhooked_ns = time_a_call(0);
    return unhooked_ns;
}

void xp_calibration_note_span(uint64_t ns) {
    least_span_ns = ns < least_span_ns ? ns : least_span_ns;
}

void xp_calibrate_hooked(void) {
    /* A profile hook runs for every function, selected or not. */
    bool hooks_every_call = xp_py.minor < XP_FIRST_WITH_MONITORING;
    xp_hit_costs = (struct xp_hit_costs){
        .are_counted = hooks_every_call || xp_python.options & XP_PYTHON_COUNTS_HITS,
    };
    least_span_ns = UINT64_MAX;
    uint64_t recorded_ns = time_a_call(XP_FUNCTION_CALIBRATES);
    if (!recorded_ns || least_span_ns == UINT64_MAX)
        return;
    xp_hit_costs.begin_ns = least_span_ns;
    xp_hit_costs.end_ns = excess(recorded_ns, unhooked_ns + least_span_ns);
    xp_hit_costs.idle_ns = hooks_every_call ? excess(time_a_call(0), unhooked_ns) / 2 : 0;
    xp_python_count((struct xp_python_status){
        .cost_ns = least_span_ns,
        .hit_cost_ns = (xp_hit_costs.begin_ns + xp_hit_costs.end_ns) / 2,
    });
}
