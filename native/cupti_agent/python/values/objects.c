/* SPDX-License-Identifier: Apache-2.0 */
#include "python/values/objects.h"

/* A dict with keys other than exact strs is searched item by item, and only this far. */
enum { LONGEST_SEARCH = 1024, FIRST_WITH_MANAGED_DICTS = 11 };

struct xp_known_names xp_known_names;
static uintptr_t kind_of_mixed_keys;

/* Returns what tells a dict whose keys are all exact strs from any other. That is dk_kind, or
 * before 3.11 dk_lookup. */
static inline uintptr_t kind_of_keys(const PyObject *dict) {
    enum { KEYS = 32, KIND = 10, LOOKUP = 16 };
    const unsigned char *keys = xp_py_field(dict, KEYS);
    return xp_py.minor >= FIRST_WITH_MANAGED_DICTS ? keys[KIND]
                                                   : (uintptr_t)xp_py_field(keys, LOOKUP);
}

static bool has_known_dicts(void) {
    XP_OWNED of_strs = xp_py.Py_BuildValue("{si}", "a", 1);
    XP_OWNED of_ints = xp_py.Py_BuildValue("{ii}", 1, 1);
    XP_OWNED of_both = xp_py.Py_BuildValue("{siii}", "a", 1, 1, 1);
    if (!of_strs || !of_ints || !of_both)
        return false;
    kind_of_mixed_keys = kind_of_keys(of_ints);
    return kind_of_keys(of_both) == kind_of_mixed_keys &&
           kind_of_keys(of_strs) != kind_of_mixed_keys;
}

static bool has_known_strs(void) {
    XP_OWNED ascii = xp_py.Py_BuildValue("s", "ab");
    XP_OWNED wide = xp_py.Py_BuildValue("s", "a€");
    return ascii && wide && xp_ascii_of(ascii) == xp_py.PyUnicode_AsUTF8AndSize(ascii, NULL) &&
           !xp_ascii_of(wide) && xp_character_at(xp_characters_of(wide), 1) == 0x20ac;
}

bool xp_objects_init(void) {
    static unsigned ready_life;
    if (ready_life == xp_py_life)
        return true;
    bool is_ready = xp_py._PyType_Lookup && xp_py._PyObject_GetDictPtr &&
                    xp_py._PyObject_GenericGetAttrWithDict && xp_py._PyLong_NumBits &&
                    has_known_dicts() && has_known_strs();
#define INTERN(name)                                                                               \
    is_ready = is_ready && (xp_known_names.name = xp_py.PyUnicode_InternFromString(#name));
    XP_KNOWN_NAMES(INTERN)
    ready_life = is_ready ? xp_py_life : 0;
    return is_ready;
}

bool xp_is_native_type(const struct xp_type *type, const char *name) {
    enum { IS_IMMUTABLE = 1 << 8 };
    return (!(type->flags & XP_TYPE_IS_ON_HEAP) || type->flags & IS_IMMUTABLE) &&
           strcmp(type->name, name) == 0;
}

const char *xp_short_name(const struct xp_type *type) {
    const char *dot = strrchr(type->name, '.');
    return dot ? dot + 1 : type->name;
}

bool xp_compare_ints(PyObject *left, enum xp_comparison comparison, PyObject *right) {
    XP_OWNED answer = ((struct xp_type *)xp_py.PyLong_Type)->richcompare(left, right, comparison);
    return xp_py.PyLong_AsLong(answer);
}

/* Says whether a dict's key is the wanted str or int. One that compares in its own way never is. */
static bool is_same_key(PyObject *key, PyObject *wanted) {
    const struct xp_type *type = xp_type_of(key), *plain = xp_type_of(wanted);
    unsigned long kind = type->flags & plain->flags & (XP_TYPE_IS_STR | XP_TYPE_IS_INT);
    if (!kind || type->richcompare != plain->richcompare)
        return false;
    return kind == XP_TYPE_IS_STR ? xp_py.PyUnicode_Compare(key, wanted) == 0
                                  : xp_compare_ints(key, XP_EQUAL, wanted);
}

static struct xp_found search(PyObject *dict, PyObject *wanted) {
    PyObject *key, *value;
    ssize_t place = 0;
    for (int count = 0; xp_py.PyDict_Next(dict, &place, &key, &value); count++) {
        if (count == LONGEST_SEARCH)
            return xp_not_found(XP_WHY_TOO_LARGE);
        if (is_same_key(key, wanted))
            return xp_found_new(xp_py_keep(value));
    }
    return xp_not_found(XP_WHY_NO_ITEM);
}

struct xp_found xp_dict_item(PyObject *dict, PyObject *key) {
    if (kind_of_keys(dict) == kind_of_mixed_keys)
        return search(dict, key);
    PyObject *value =
        xp_has_flag(key, XP_TYPE_IS_STR) ? xp_py.PyDict_GetItemWithError(dict, key) : NULL;
    return value ? xp_found_new(xp_py_keep(value)) : xp_not_found(XP_WHY_NO_ITEM);
}

PyObject *xp_instance_dict(PyObject *object) {
    enum { MANAGED_DICT = -3 };
    PyObject *dict = NULL;
    if (xp_py.minor >= FIRST_WITH_MANAGED_DICTS && xp_has_flag(object, XP_TYPE_MANAGES_DICT)) {
        dict = ((PyObject **)object)[MANAGED_DICT];
        /* In 3.12 an odd pointer leads to the values alone. */
        return (uintptr_t)dict & 1 ? NULL : dict;
    }
    if (xp_type_of(object)->dict_offset)
        dict = *xp_py._PyObject_GetDictPtr(object);
    return dict && xp_has_flag(dict, XP_TYPE_IS_DICT) ? dict : NULL;
}
