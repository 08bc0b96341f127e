/* SPDX-License-Identifier: Apache-2.0 */
#include "python/text.h"

#include <stdio.h>
#include <string.h>

#include "python/values/objects.h"
#include "python/values/parameters.h"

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
 * a GPU. PyObject_Repr, and the repr of an int, would run the program's signal handlers. */
static void add_value(struct xp_name *name, PyObject *value) {
    bool is_text = xp_py_is(value, xp_py.PyUnicode_Type) || xp_py_is(value, xp_py.PyBytes_Type);
    bool is_plain = value == xp_py._Py_NoneStruct || xp_py_is(value, xp_py.PyBool_Type) ||
                    xp_py_is(value, xp_py.PyFloat_Type);
    if (xp_py_is(value, xp_py.PyLong_Type)) {
        char digits[24];
        int overflow;
        snprintf(digits, sizeof(digits), "%lld",
                 xp_py.PyLong_AsLongLongAndOverflow(value, &overflow));
        if (!overflow)
            return xp_name_add(name, digits);
    }
    XP_OWNED shown = is_text ? xp_py.PySequence_GetSlice(value, 0, LONGEST_STRING)
                             : xp_py_keep(is_plain ? value : NULL);
    XP_OWNED repr = shown ? xp_type_of(shown)->repr(shown) : NULL;
    if (xp_name_add_str(name, repr)) {
        xp_name_add(name, is_text && xp_py.PyObject_Size(value) > LONGEST_STRING ? "…" : "");
        return;
    }
    xp_name_add(name, "<");
    xp_name_add(name, value ? xp_py_type_name(value->type) : "unknown");
    xp_name_add(name, ">");
}

void xp_name_add_arguments(struct xp_name *name, PyObject *code, const void *frame) {
    XP_OWNED names = xp_parameter_names(code);
    if (!names || !xp_is_frame_of(frame, code) || !(xp_py_number(code, "co_flags") & CO_OPTIMIZED))
        return;
    ssize_t count = xp_py.PyTuple_Size(names);
    xp_name_add(name, "(");
    for (ssize_t index = 0; index < count && index < MOST_ARGUMENTS; index++) {
        struct xp_slot slot;
        bool is_found = xp_variable_slot(code, xp_py.PyTuple_GetItem(names, index), &slot);
        XP_OWNED value = xp_py_keep(is_found ? xp_parameter(frame, slot) : NULL);
        xp_name_add(name, index ? ", " : "");
        xp_name_add_str(name, xp_py.PyTuple_GetItem(names, index));
        xp_name_add(name, "=");
        add_value(name, value);
    }
    xp_name_add(name, count > MOST_ARGUMENTS ? ", …)" : ")");
}
