/* SPDX-License-Identifier: Apache-2.0 */
#include "python/values/outline.h"

#include "python/values/attributes.h"

enum { LONGEST_NAME = 100, MOST_NAMES_TRIED = 2000 };

static struct {
    char chars[4096];
    uint32_t bytes;
    int names_tried;
    PyObject *next_name, *last_name;
} outline;

static void add_line(const char *prefix, const char *name) {
    size_t bytes = strnlen(name, LONGEST_NAME);
    if (outline.bytes + strlen(prefix) + bytes + 1 >= sizeof(outline.chars))
        return;
    char *end = mempcpy(stpcpy(outline.chars + outline.bytes, prefix), name, bytes);
    *end++ = '\n';
    outline.bytes = (uint32_t)(end - outline.chars);
}

static const char *plain_name(PyObject *name) {
    return xp_py_is(name, xp_py.PyUnicode_Type) ? xp_ascii_of(name) : NULL;
}

static bool has_key(PyObject *object, PyObject *key) {
    bool is_dict = object && xp_has_flag(object, XP_TYPE_IS_DICT);
    XP_OWNED item = is_dict && key ? xp_dict_item(object, key).object : NULL;
    return item;
}

/* Adds an attribute, if the object has it and it can be read. */
static void try_attribute(PyObject *object, PyObject *name) {
    const char *chars = plain_name(name);
    struct xp_found found = chars ? xp_attribute(object, name) : xp_not_found(XP_WHY_NO_ATTRIBUTE);
    XP_OWNED value = xp_object_in(found);
    if (found.why || strcmp(chars, "__annotations__") == 0)
        return;
    if (has_key(value, outline.next_name))
        add_line("!", chars);
    else if (has_key(value, outline.last_name))
        add_line("?", chars);
    else if (strncmp(chars, "__", 2))
        add_line(".", chars);
}

static bool next_key(PyObject *dict, ssize_t *place, PyObject **key) {
    return dict && outline.names_tried++ < MOST_NAMES_TRIED &&
           xp_py.PyDict_Next(dict, place, key, NULL);
}

static void try_keys(PyObject *object, PyObject *dict) {
    PyObject *key;
    for (ssize_t place = 0; next_key(dict, &place, &key);)
        try_attribute(object, key);
}

/* Tries the names that a class's __init__ uses. An object that keeps its values without a dict has
 * no list of their names that could be read without making that dict. */
static void try_names_in_init(PyObject *object, struct xp_type *type) {
    PyObject *init = xp_class_item(type, xp_known_names.__init__);
    if (!xp_py_is(init, xp_py.PyFunction_Type))
        return;
    XP_OWNED names = xp_py_attribute(xp_py.PyFunction_GetCode(init), "co_names");
    for (ssize_t index = 0; names && index < xp_size_of(names); index++)
        try_attribute(object, xp_py.PyTuple_GetItem(names, index));
}

static void add_attributes(PyObject *object) {
    PyObject *dict = xp_instance_dict(object), *classes = xp_type_of(object)->mro;
    try_keys(object, dict);
    for (ssize_t index = 0; classes && index < xp_size_of(classes); index++) {
        struct xp_type *type = (struct xp_type *)xp_py.PyTuple_GetItem(classes, index);
        if (!dict)
            try_names_in_init(object, type);
        try_keys(object, type->dict);
    }
}

struct xp_text xp_outline(PyObject *object, PyObject *next_name, PyObject *last_name) {
    PyObject *key;
    outline.bytes = 0;
    outline.names_tried = 0;
    outline.next_name = next_name;
    outline.last_name = last_name;
    add_line("", object ? xp_short_name(object->type) : "tuple");
    if (object)
        add_attributes(object);
    if (object && xp_has_flag(object, XP_TYPE_IS_DICT))
        for (ssize_t place = 0; next_key(object, &place, &key);)
            if (plain_name(key))
                add_line("[", plain_name(key));
    return (struct xp_text){.chars = outline.chars, .bytes = outline.bytes};
}
