/* SPDX-License-Identifier: Apache-2.0 */
#include "python/cython_names.h"

#include <string.h>

bool xp_cython_is_running(PyObject *code) {
    PyObject *frame = xp_py.PyEval_GetFrame();
    XP_OWNED running = frame ? xp_py.PyFrame_GetCode(frame) : NULL;
    return running != code;
}

/* Says whether a dotted name ends in `part`, from a dot on. */
static bool ends_in_part(const char *whole, const char *part) {
    size_t whole_bytes = strlen(whole), part_bytes = strlen(part);
    if (part_bytes > whole_bytes || strcmp(whole + whole_bytes - part_bytes, part))
        return false;
    return part_bytes == whole_bytes || whole[whole_bytes - part_bytes - 1] == '.';
}

/* Reads the code's file as a dotted name, such as `src.shop.cart` for `src/shop/cart.pyx`. */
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

/* Guesses the module of a Cython function, and adds that to `name`. The code object names only its
 * source file, from wherever it was built. So its module is taken to be the loaded extension whose
 * name agrees with the most of that path's end. */
void xp_cython_add_module(struct xp_name *name, PyObject *code) {
    struct xp_name path = {0}, candidate;
    read_dotted_path(&path, code);
    PyObject *modules = xp_py.PySys_GetObject("modules"), *key, *module, *best = NULL;
    size_t path_bytes = strlen(path.chars), best_score = 0;
    ssize_t place = 0;
    while (xp_py_is(modules, xp_py.PyDict_Type) &&
           xp_py.PyDict_Next(modules, &place, &key, &module)) {
        candidate.bytes = candidate.chars[0] = 0;
        xp_name_add_str(&candidate, key);
        size_t score = ends_in_part(path.chars, candidate.chars)   ? 2 * candidate.bytes + 1
                       : ends_in_part(candidate.chars, path.chars) ? 2 * path_bytes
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
