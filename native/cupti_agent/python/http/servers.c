/* SPDX-License-Identifier: Apache-2.0 */
#include "python/http/servers.h"

#include "python/http/reading.h"
#include "python/http/signs.h"
#include "python/state.h"
#include "python/tasks/collector.h"
#include "python/tasks/patches.h"

enum { FIRST_WITH_EXEC_KEYWORDS = 11 };

static bool are_watched;
static struct xp_patch class_patches[XP_WATCHED_CLASSES], exec_patch;

static bool is_live(void) {
    return xp_py.PyInterpreterState_Get() == xp_py.PyInterpreterState_Main() && are_watched &&
           xp_python_is_live(true) && are_watched;
}

static void act_on(const struct xp_sign *sign, PyObject *self) {
    XP_KEEP_ERRNO;
    if (xp_py.PyErr_Occurred() || !is_live())
        return;
    XP_PAUSE_COLLECTOR;
    sign->action(self);
}

static PyObject *read_attribute(size_t index, PyObject *self, PyObject *name) {
    const char *chars = xp_py_is(name, xp_py.PyUnicode_Type) ? xp_ascii_of(name) : NULL;
    for (const struct xp_sign *sign = xp_watched_classes[index].signs; chars && sign->attribute;
         sign++)
        if (*chars == *sign->attribute && !strcmp(chars, sign->attribute))
            act_on(sign, self);
    return class_patches[index].with_object(self, name);
}

/* Each class needs a function of its own, by which its original is found. */
#define CLASSES(X) X(0) X(1) X(2) X(3) X(4) X(5) X(6) X(7)
#define RELAY(index)                                                                               \
    static PyObject *xp_relay_attribute_##index(PyObject *self, PyObject *name) {                  \
        return read_attribute(index, self, name);                                                  \
    }
CLASSES(RELAY)
#define PATCH(index) {.replacement = xp_relay_attribute_##index},
static struct xp_patch class_patches[] = {CLASSES(PATCH)};

static void watch_class(size_t index) {
    const struct xp_watched_class *watched = &xp_watched_classes[index];
    XP_OWNED found = xp_module_class(watched->module, watched->name);
    struct xp_type *type = (struct xp_type *)found;
    if (!type || !(type->flags & XP_TYPE_IS_ON_HEAP))
        return;
    xp_patch_slot(&class_patches[index], type, &type->getattro);
    /* The interpreter has specialised the server's code for the usual slot. */
    xp_py.PyType_Modified(type);
}

/* The import system runs each module through `exec`, with the module's globals. */
static PyObject *after_exec(PyObject *result, PyObject *const *arguments, ssize_t count) {
    XP_KEEP_ERRNO;
    if (!result || count < 2 || !is_live())
        return result;
    XP_OWNED module = xp_keyed(arguments[1], xp_http_names.__name__);
    for (size_t index = 0; index < XP_WATCHED_CLASSES; index++)
        if (xp_is_text(module, xp_watched_classes[index].module))
            watch_class(index);
    return result;
}

static PyObject *xp_relay_exec(PyObject *self, PyObject *const *arguments, ssize_t count,
                               PyObject *names) {
    PyObject *result = xp_py.minor >= FIRST_WITH_EXEC_KEYWORDS
                           ? exec_patch.with_array(self, arguments, count, names)
                           : exec_patch.positional(self, arguments, count);
    return after_exec(result, arguments, count);
}

static struct xp_patch exec_patch = {.replacement = xp_relay_exec};

bool xp_servers_watch(void) {
    if (!xp_http_reading_init())
        return false;
    are_watched = true;
    XP_OWNED exec = xp_module_item("builtins", "exec");
    int keywords = xp_py.minor >= FIRST_WITH_EXEC_KEYWORDS ? METH_KEYWORDS : 0;
    xp_patch_method(&exec_patch, xp_definition_of(exec), METH_FASTCALL | keywords);
    for (size_t index = 0; index < XP_WATCHED_CLASSES; index++)
        watch_class(index);
    return true;
}

void xp_servers_forget(void) {
    are_watched = false;
}
