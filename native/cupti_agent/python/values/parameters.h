/* SPDX-License-Identifier: Apache-2.0 */
/* Reads a call's parameters straight from its frame. Asking CPython would allocate a frame object,
 * or before 3.12 copy the locals into a dict that keeps them alive. */
#ifndef XPROBE_AGENT_PYTHON_VALUES_PARAMETERS_H
#define XPROBE_AGENT_PYTHON_VALUES_PARAMETERS_H

#include "python/api.h"

/* Says where in a frame a parameter is. One that an inner function uses is in a cell there. */
struct xp_slot {
    uint16_t index : 15, is_cell : 1;
};

/* Says whether frames are laid out as expected. It runs Python, so it must come before the
 * hooks. */
bool xp_parameters_init(void);

/* Returns a new tuple of the names of a code object's parameters, or NULL. */
PyObject *xp_parameter_names(PyObject *code);
/* Finds the slot of any variable of a function, by an exact str. Returns false if there is none. */
bool xp_variable_slot(PyObject *code, PyObject *name, struct xp_slot *slot);

/* Reads a reference in a frame. From 3.14, its low bits say whether it is counted. */
static inline PyObject *xp_frame_reference(const void *frame, size_t offset) {
    return (PyObject *)((uintptr_t)xp_py_field(frame, offset) & ~(uintptr_t)3);
}

/* Says whether a frame is the code's own. A compiler such as Numba can report the start of a
 * function to sys.monitoring while its caller's frame is still the current one. */
static inline bool xp_is_frame_of(const void *frame, const PyObject *code) {
    return xp_py.minor < XP_FIRST_WITH_MONITORING ||
           (frame && xp_frame_reference(frame, 0) == code);
}

/* Returns a borrowed parameter of a call that is starting, or NULL. `frame` is as the hook has it:
 * a frame object before 3.12, and from then on the interpreter's own frame. */
static inline PyObject *xp_parameter(const void *frame, struct xp_slot slot) {
    enum { INNER_FRAME = 24 };
    static const uint16_t locals[] = {360, 352, 72, 72, 72, 80, 80};
    _Static_assert(sizeof(locals) / sizeof(locals[0]) == XP_NEWEST_PYTHON - XP_OLDEST_PYTHON + 1,
                   "one a version");
    if (xp_py.minor == 11)
        frame = xp_py_field(frame, INNER_FRAME);
    size_t offset = locals[xp_py.minor - XP_OLDEST_PYTHON] + slot.index * sizeof(void *);
    PyObject *value = xp_frame_reference(frame, offset);
    if (!slot.is_cell)
        return value;
    return xp_py_is(value, xp_py.PyCell_Type) ? xp_py_field(value, sizeof(PyObject)) : NULL;
}

#endif
