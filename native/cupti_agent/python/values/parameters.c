/* SPDX-License-Identifier: Apache-2.0 */
#include "python/values/parameters.h"

enum { FIRST_WITH_CELLS_IN_PLACE = 11, MOST_SLOTS = 1 << 15 };

/* Says whether the caller's first two parameters are found to be this call's arguments. */
static PyObject *on_check(PyObject *self, PyObject *const *arguments, ssize_t count) {
    enum { INNER_FRAME = 24 };
    (void)self;
    const void *frame = xp_py.PyEval_GetFrame();
    if (frame && xp_py.minor >= XP_FIRST_WITH_MONITORING)
        frame = xp_py_field(frame, INNER_FRAME);
    return xp_py.PyBool_FromLong(
        frame && count == 2 && xp_parameter(frame, (struct xp_slot){.index = 0}) == arguments[0] &&
        xp_parameter(frame, (struct xp_slot){.index = 1}) == arguments[1]);
}

bool xp_parameters_init(void) {
    static struct xp_py_builtin check = XP_PY_BUILTIN(on_check);
    XP_OWNED globals = xp_py.Py_BuildValue("{sO}", "check", xp_py_builtin(&check));
    XP_OWNED is_known =
        globals ? xp_py_evaluate("(lambda a, b: check(a, b))(1.5, None)", globals) : NULL;
    return is_known && xp_py.PyLong_AsLong(is_known);
}

PyObject *xp_parameter_names(PyObject *code) {
    long flags = xp_py_number(code, "co_flags");
    long count = xp_py_number(code, "co_argcount") + xp_py_number(code, "co_kwonlyargcount") +
                 !!(flags & CO_VARARGS) + !!(flags & CO_VARKEYWORDS);
    XP_OWNED locals = xp_py_attribute(code, "co_varnames");
    PyObject *names = locals ? xp_py.PySequence_GetSlice(locals, 0, count) : NULL;
    xp_py.PyErr_Clear();
    return names;
}

static ssize_t position_in(PyObject *names, PyObject *name) {
    for (ssize_t position = 0; position < xp_py.PyTuple_Size(names); position++)
        if (xp_py.PyUnicode_Compare(xp_py.PyTuple_GetItem(names, position), name) == 0)
            return position;
    return -1;
}

/* A frame has the plain variables, then the cells of those that inner functions use, and then the
 * cells of outer functions. From 3.11, the cell of a parameter takes the parameter's place. */
bool xp_variable_slot(PyObject *code, PyObject *name, struct xp_slot *slot) {
    XP_OWNED plain = xp_py_attribute(code, "co_varnames");
    XP_OWNED cells = xp_py_attribute(code, "co_cellvars");
    XP_OWNED outer = xp_py_attribute(code, "co_freevars");
    if (!plain || !cells || !outer)
        return false;
    ssize_t position = position_in(plain, name), next = xp_py.PyTuple_Size(plain);
    bool is_cell = false;
    for (ssize_t index = 0; index < xp_py.PyTuple_Size(cells); index++) {
        PyObject *cell = xp_py.PyTuple_GetItem(cells, index);
        bool is_in_place =
            xp_py.minor >= FIRST_WITH_CELLS_IN_PLACE && position_in(plain, cell) >= 0;
        if (xp_py.PyUnicode_Compare(cell, name) == 0) {
            is_cell = true;
            position = is_in_place ? position : next;
        }
        next += !is_in_place;
    }
    if (position < 0 && (position = position_in(outer, name)) >= 0) {
        is_cell = true;
        position += next;
    }
    *slot = (struct xp_slot){(uint16_t)position % MOST_SLOTS, is_cell};
    return position >= 0 && position < MOST_SLOTS;
}
