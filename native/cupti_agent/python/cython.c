/* SPDX-License-Identifier: Apache-2.0 */
#include "python/cython.h"

#include "core/hash.h"
#include "python/calls.h"

/* Makes a key for the table of frames. It is odd, and so never a real frame's address. */
static const void *key_of(const void *first, uint64_t second) {
    return (const void *)(uintptr_t)(xp_mix(xp_mix((uintptr_t)first) ^ second) | 1);
}

/* Returns PyThreadState.exc_info, which points into the generator that is running, or if there is
 * none, into the thread's state. */
static const void *exception_state(void) {
    static const uint8_t offsets[] = {144, 144, 120, 104, 120, 120, 144};
    _Static_assert(sizeof(offsets) == XP_NEWEST_PYTHON - XP_OLDEST_PYTHON + 1, "one a version");
    return xp_py_field(xp_py.PyThreadState_Get(), offsets[xp_py.minor - XP_OLDEST_PYTHON]);
}

const void *xp_cython_generator(PyObject *code) {
    return key_of(exception_state(), (uintptr_t)code);
}

/* Returns the key of the entry that counts the calls of `code` that are open under one frame. */
static const void *calls_under(const void *caller, PyObject *code) {
    return key_of(xp_cython_generator(code), (uintptr_t)caller);
}

void xp_cython_start(const void *caller, struct xp_function function, PyObject *code) {
    if (function.flags & XP_FUNCTION_RESUMABLE)
        return xp_call_start(xp_cython_generator(code), function, code);
    const void *key = calls_under(caller, code);
    struct xp_call *open = xp_frames_add(key);
    xp_call_start(key_of(key, open ? ++open->depth : 0), function, code);
}

void xp_cython_finish(const void *caller, struct xp_function function, PyObject *code,
                      PyObject *result) {
    const struct xp_ending ending = {code, result};
    if (function.flags & XP_FUNCTION_RESUMABLE)
        return xp_call_finish(xp_cython_generator(code), function, ending);
    const void *key = calls_under(caller, code);
    struct xp_call *open = xp_frames_find(key);
    uint32_t depth = open ? open->depth-- : 0;
    if (depth == 1)
        xp_frames_remove(open);
    xp_call_finish(key_of(key, depth), function, ending);
}
