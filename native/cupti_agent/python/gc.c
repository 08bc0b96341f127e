/* SPDX-License-Identifier: Apache-2.0 */
#include "python/gc.h"

#include <string.h>

#include "python/spans.h"
#include "python/text.h"

/* One collection runs at a time. */
static struct xp_python_span span;
static uint32_t span_epoch;

static long number_in(PyObject *info, const char *key) {
    PyObject *number = xp_py.PyDict_GetItemString(info, key);
    return xp_py_is(number, xp_py.PyLong_Type) ? xp_py.PyLong_AsLong(number) : 0;
}

/* Records the start or the end of a collection. This callback may not remove the hooks, because the
 * collector is going through the list of callbacks. */
static PyObject *on_collection(PyObject *self, PyObject *const *arguments, ssize_t count) {
    (void)self;
    uint64_t now_ns = xp_quick_now_ns();
    struct xp_name phase = {0};
    if (count != 2 || !xp_python_is_live(false) || !xp_name_add_str(&phase, arguments[0]))
        return xp_py_keep(xp_py._Py_NoneStruct);
    struct xp_draft draft = {
        .type = XP_ENTRY_GC,
        .flags = XP_HAS_DETAILS,
        .text = xp_text_narrow("gc"),
        .details = {.category = (uint32_t)number_in(arguments[1], "generation"),
                    .payload = (uint64_t)number_in(arguments[1], "collected")},
    };
    bool is_start = strcmp(phase.chars, "start") == 0;
    if (is_start)
        span = xp_python_begin(&draft);
    else if (span_epoch == xp_python.epoch)
        xp_python_end(&draft, span, now_ns);
    span_epoch = is_start ? xp_python.epoch : 0;
    return xp_py_keep(xp_py._Py_NoneStruct);
}

static struct xp_py_builtin callback = XP_PY_BUILTIN(on_collection);
static PyObject *callbacks;

bool xp_gc_install(void) {
    XP_OWNED module = xp_py.PyImport_ImportModule("gc");
    callbacks = module ? xp_py.PyObject_GetAttrString(module, "callbacks") : NULL;
    return callbacks && xp_py_done(xp_py.PyObject_CallMethod(callbacks, "append", "O",
                                                             xp_py_builtin(&callback)));
}

/* Removes the agent's callback from gc.callbacks. It is found by identity, because list.remove
 * would run the other callbacks' __eq__. */
void xp_gc_remove(void) {
    XP_OWNED list = callback.life == xp_py_life ? callbacks : NULL;
    callbacks = NULL;
    for (ssize_t index = list ? xp_py.PyObject_Size(list) : 0; index-- > 0;) {
        XP_OWNED item = xp_py.PySequence_GetItem(list, index);
        if (item == callback.object)
            xp_py.PySequence_DelItem(list, index);
    }
}
