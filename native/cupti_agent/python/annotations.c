/* SPDX-License-Identifier: Apache-2.0 */
#include "python/annotations.h"

#include <string.h>

#include "python/api.h"
#include "python/spans.h"

#define HOOKS "_xprobe_hooks"

/* `begin` returns this to Python as bytes, and `end` gets it back. */
struct token {
    struct xp_python_span span;
    uint64_t epoch;
};

/* Reads a hook's first two arguments: the name as bytes, and whether the caller is a coroutine or a
 * generator. Returns false if nothing is to be recorded. */
static bool read_draft(struct xp_draft *draft, uint16_t type, PyObject *const *arguments,
                       ssize_t count) {
    if (count < 2 || !xp_py_is(arguments[0], xp_py.PyBytes_Type) ||
        !xp_py_is(arguments[1], xp_py.PyBool_Type) || !xp_python_is_live(true) ||
        !(xp_python.options & XP_PYTHON_ANNOTATIONS))
        return false;
    *draft = (struct xp_draft){
        .type = type,
        .flags = xp_py.PyLong_AsLong(arguments[1]) ? XP_IS_ASYNC : 0,
        .text = xp_text_narrow(xp_py.PyBytes_AsString(arguments[0])),
    };
    return true;
}

static PyObject *begin(PyObject *self, PyObject *const *arguments, ssize_t count) {
    (void)self;
    struct xp_draft draft;
    if (!read_draft(&draft, XP_ENTRY_SPAN, arguments, count))
        return xp_py_keep(xp_py._Py_NoneStruct);
    struct token token = {xp_python_begin(&draft), xp_python.epoch};
    return xp_py.PyBytes_FromStringAndSize((const char *)&token, sizeof(token));
}

/* Ends a span. The last argument is what `begin` returned. */
static PyObject *end(PyObject *self, PyObject *const *arguments, ssize_t count) {
    (void)self;
    uint64_t end_ns = xp_quick_now_ns();
    struct xp_draft draft;
    struct token token;
    if (count == 3 && read_draft(&draft, XP_ENTRY_SPAN, arguments, count) &&
        xp_py_is(arguments[2], xp_py.PyBytes_Type) &&
        xp_py.PyBytes_Size(arguments[2]) == sizeof(token)) {
        memcpy(&token, xp_py.PyBytes_AsString(arguments[2]), sizeof(token));
        token.span.values = NULL; /* The program has had the token, and may choose no pointer. */
        if (token.epoch == xp_python.epoch)
            xp_python_end(&draft, token.span, end_ns);
    }
    return xp_py_keep(xp_py._Py_NoneStruct);
}

static PyObject *mark(PyObject *self, PyObject *const *arguments, ssize_t count) {
    (void)self;
    struct xp_draft draft;
    if (read_draft(&draft, XP_ENTRY_PYTHON_MARK, arguments, count)) {
        xp_hits_write(&draft, xp_hits_add(xp_this_thread(), xp_hit_costs.end_ns));
        xp_python_write(&draft);
    }
    return xp_py_keep(xp_py._Py_NoneStruct);
}

bool xp_annotations_install(void) {
    static struct xp_py_builtin hooks[] = {XP_PY_BUILTIN(begin), XP_PY_BUILTIN(end),
                                           XP_PY_BUILTIN(mark)};
    XP_OWNED all = xp_py.Py_BuildValue("OOO", xp_py_builtin(&hooks[0]), xp_py_builtin(&hooks[1]),
                                       xp_py_builtin(&hooks[2]));
    return all && xp_py.PySys_SetObject(HOOKS, all) == 0;
}

void xp_annotations_remove(void) {
    if (xp_py.PySys_GetObject(HOOKS))
        xp_py.PySys_SetObject(HOOKS, NULL);
}
