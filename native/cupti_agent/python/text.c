/* SPDX-License-Identifier: Apache-2.0 */
#include "python/text.h"

#include <string.h>

enum { LONGEST_STRING = 40, MOST_ARGUMENTS = 12 };

void xp_name_add(struct xp_name *name, const char *chars) {
    size_t bytes = strnlen(chars, sizeof(name->chars) - 1 - name->bytes);
    memcpy(name->chars + name->bytes, chars, bytes);
    name->chars[name->bytes += (uint32_t)bytes] = 0;
}

bool xp_name_add_str(struct xp_name *name, PyObject *str) {
    XP_OWNED bytes = str ? xp_py.PyUnicode_AsEncodedString(str, "utf-8", "backslashreplace") : NULL;
    if (bytes)
        xp_name_add(name, xp_py.PyBytes_AsString(bytes));
    else
        xp_py.PyErr_Clear();
    return bytes;
}

bool xp_name_add_attribute(struct xp_name *name, PyObject *object, const char *attribute) {
    XP_OWNED str = xp_py_attribute(object, attribute);
    return xp_name_add_str(name, str);
}

/* Adds the repr of a plain value, or else its type. Any other repr could have effects, or wait for
 * a GPU. */
static void add_value(struct xp_name *name, PyObject *value) {
    bool is_text = xp_py_is(value, xp_py.PyUnicode_Type) || xp_py_is(value, xp_py.PyBytes_Type);
    bool is_plain = value == xp_py._Py_NoneStruct || xp_py_is(value, xp_py.PyBool_Type) ||
                    xp_py_is(value, xp_py.PyFloat_Type);
    if (xp_py_is(value, xp_py.PyLong_Type)) {
        is_plain = xp_py.PyLong_AsLong(value) != -1 || !xp_py.PyErr_Occurred();
        xp_py.PyErr_Clear();
    }
    XP_OWNED shown = is_text ? xp_py.PySequence_GetSlice(value, 0, LONGEST_STRING)
                             : xp_py_keep(is_plain ? value : NULL);
    XP_OWNED repr = shown ? xp_py.PyObject_Repr(shown) : NULL;
    if (xp_name_add_str(name, repr)) {
        xp_name_add(name, is_text && xp_py.PyObject_Size(value) > LONGEST_STRING ? "…" : "");
        return;
    }
    xp_name_add(name, "<");
    xp_name_add(name, value ? xp_py_type_name(value->type) : "unknown");
    xp_name_add(name, ">");
}

void xp_name_add_arguments(struct xp_name *name, PyObject *code) {
    long flags = xp_py_number(code, "co_flags");
    long count = xp_py_number(code, "co_argcount") + xp_py_number(code, "co_kwonlyargcount") +
                 !!(flags & CO_VARARGS) + !!(flags & CO_VARKEYWORDS);
    XP_OWNED names = xp_py_attribute(code, "co_varnames");
    PyObject *frame = xp_py.PyEval_GetFrame();
    if (!names || !frame || !(flags & CO_OPTIMIZED))
        return;
    XP_OWNED snapshot = xp_py.PyFrame_GetVar ? NULL : xp_py_attribute(frame, "f_locals");
    xp_name_add(name, "(");
    for (long index = 0; index < count && index < MOST_ARGUMENTS; index++) {
        PyObject *key = xp_py.PyTuple_GetItem(names, index);
        XP_OWNED value = !key                   ? NULL
                         : xp_py.PyFrame_GetVar ? xp_py.PyFrame_GetVar(frame, key)
                         : snapshot             ? xp_py_keep(xp_py.PyDict_GetItem(snapshot, key))
                                                : NULL;
        xp_py.PyErr_Clear();
        xp_name_add(name, index ? ", " : "");
        xp_name_add_str(name, key);
        xp_name_add(name, "=");
        add_value(name, value);
    }
    xp_name_add(name, count > MOST_ARGUMENTS ? ", …)" : ")");
    /* Clear the snapshot, or it would keep alive what the function deletes. */
    if (xp_py_is(snapshot, xp_py.PyDict_Type))
        xp_py.PyDict_Clear(snapshot);
}
