/* SPDX-License-Identifier: Apache-2.0 */
#include "python/cython.h"

#include <string.h>

#include "core/hash.h"
#include "python/calls.h"

bool xp_cython_is_running(PyObject *code) {
    PyObject *frame = xp_py.PyEval_GetFrame();
    XP_OWNED running = frame ? xp_py.PyFrame_GetCode(frame) : NULL;
    return running != code;
}

static bool ends_in_part(const char *whole, const char *part) {
    size_t whole_bytes = strlen(whole), part_bytes = strlen(part);
    if (part_bytes > whole_bytes || strcmp(whole + whole_bytes - part_bytes, part))
        return false;
    return part_bytes == whole_bytes || whole[whole_bytes - part_bytes - 1] == '.';
}

/* From `src/shop/cart.pyx` to `src.shop.cart`. */
static void read_dotted_path(struct xp_name *path, PyObject *code) {
    xp_name_add_attribute(path, code, "co_filename");
    char *extension = strrchr(path->chars, '.');
    if (extension && !strchr(extension, '/'))
        *extension = 0;
    for (char *slash; (slash = strchr(path->chars, '/'));)
        *slash = '.';
    if (ends_in_part(path->chars, "__init__") && strchr(path->chars, '.'))
        *strrchr(path->chars, '.') = 0;
}

static bool is_extension(PyObject *module) {
    struct xp_name file = {0};
    XP_OWNED path = xp_py.PyModule_GetFilenameObject(module);
    xp_py.PyErr_Clear();
    return xp_name_add_str(&file, path) && ends_in_part(file.chars, "so");
}

/* The code tells only its source file, from wherever it was built. So its module is the loaded
 * extension whose name agrees with the most of that path's end. */
void xp_cython_add_module(struct xp_name *name, PyObject *code) {
    struct xp_name path = {0}, each;
    read_dotted_path(&path, code);
    PyObject *modules = xp_py.PySys_GetObject("modules"), *key, *module, *best = NULL;
    size_t path_bytes = strlen(path.chars), best_score = 0;
    ssize_t place = 0;
    while (xp_py_is(modules, xp_py.PyDict_Type) &&
           xp_py.PyDict_Next(modules, &place, &key, &module)) {
        each.bytes = each.chars[0] = 0;
        xp_name_add_str(&each, key);
        size_t score = ends_in_part(path.chars, each.chars)   ? 2 * each.bytes + 1
                       : ends_in_part(each.chars, path.chars) ? 2 * path_bytes
                                                              : 0;
        if (score > best_score && is_extension(module)) {
            xp_py.Py_DecRef(best);
            best = xp_py_keep(key), best_score = score;
        }
    }
    if (!xp_name_add_str(name, best))
        xp_name_add(name, path.chars + strspn(path.chars, "."));
    xp_py.Py_DecRef(best);
}

/* It is odd, and so never a real frame's address. */
static const void *key_of(const void *first, uint64_t second) {
    return (const void *)(uintptr_t)(xp_mix(xp_mix((uintptr_t)first) ^ second) | 1);
}

/* While a generator runs, PyThreadState.exc_info points into it. Otherwise it is the thread's. */
static const void *exception_state(void) {
    static const uint8_t offsets[] = {144, 144, 120, 104, 120, 120, 144};
    _Static_assert(sizeof(offsets) == XP_NEWEST_PYTHON - XP_OLDEST_PYTHON + 1, "one a version");
    return xp_py_field(xp_py.PyThreadState_Get(), offsets[xp_py.minor - XP_OLDEST_PYTHON]);
}

const void *xp_cython_generator(PyObject *code) {
    return key_of(exception_state(), (uintptr_t)code);
}

/* The entry at this key counts the calls of `code` that are open under one frame. */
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
                      bool is_unwinding) {
    if (function.flags & XP_FUNCTION_RESUMABLE)
        return xp_call_finish(xp_cython_generator(code), function, is_unwinding);
    const void *key = calls_under(caller, code);
    struct xp_call *open = xp_frames_find(key);
    uint32_t depth = open ? open->depth-- : 0;
    if (depth == 1)
        xp_frames_remove(open);
    xp_call_finish(key_of(key, depth), function, is_unwinding);
}
