/* SPDX-License-Identifier: Apache-2.0 */
#include "python/values/objects.h"

/* A search passes this many keys only if they were chosen to collide. */
enum { LONGEST_SEARCH = 1024, FIRST_WITH_MANAGED_DICTS = 11 };
/* These are offsets in a dict and in its keys. The old ones are from before 3.11. */
enum { KEYS = 32, SIZE = 8, KIND = 10, INDICES = 32, OLD_LOOKUP = 16, OLD_INDICES = 40 };

struct xp_known_names xp_known_names;
static uintptr_t kind_of_mixed_keys;
static PyObject *unreadable_property;

/* Returns what tells a dict whose keys are all exact strs from any other. That is dk_kind, or
 * before 3.11 dk_lookup. */
static inline uintptr_t kind_of_keys(const PyObject *dict) {
    const unsigned char *keys = xp_py_field(dict, KEYS);
    return xp_py.minor >= FIRST_WITH_MANAGED_DICTS ? keys[KIND]
                                                   : (uintptr_t)xp_py_field(keys, OLD_LOOKUP);
}

static bool has_known_dicts(void) {
    XP_OWNED of_strs = xp_py.Py_BuildValue("{si}", "a", 1);
    XP_OWNED of_ints = xp_py.Py_BuildValue("{ii}", 1, 1);
    XP_OWNED of_both = xp_py.Py_BuildValue("{siii}", "a", 1, 1, 1);
    if (!of_strs || !of_ints || !of_both)
        return false;
    kind_of_mixed_keys = kind_of_keys(of_ints);
    if (kind_of_keys(of_both) != kind_of_mixed_keys || kind_of_keys(of_strs) == kind_of_mixed_keys)
        return false;
    XP_OWNED one = xp_py.PyLong_FromLongLong(1);
    XP_OWNED found = xp_dict_item(of_both, one).object;
    return found == one;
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
    bool is_ready =
        xp_py._PyType_Lookup && xp_py._PyObject_GetDictPtr &&
        xp_py._PyObject_GenericGetAttrWithDict && xp_py._PyLong_NumBits &&
        ((struct xp_type *)xp_py.PyLong_Type)->item_size == sizeof(uint32_t) && has_known_dicts() &&
        has_known_strs() &&
        (unreadable_property = xp_py.PyObject_CallFunctionObjArgs(xp_py.PyProperty_Type, NULL));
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

/* Holds an item of a dict whose keys are not all exact strs. */
struct dict_entry {
    ssize_t hash;
    PyObject *key, *value;
};

/* Describes the hash table of such a dict. Each slot has the index of an entry, or one of these. */
enum { NEVER_USED = -1, REMOVED = -2 };
struct dict_table {
    size_t slots, slot_bytes;
    const char *indices;
};

static struct dict_table table_of(const PyObject *dict) {
    const char *keys = xp_py_field(dict, KEYS);
    bool is_old = xp_py.minor < FIRST_WITH_MANAGED_DICTS;
    size_t slots = is_old ? (size_t)xp_py_field(keys, SIZE) : (size_t)1 << keys[SIZE];
    size_t bytes = slots <= UINT8_MAX ? 1 : slots <= UINT16_MAX ? 2 : slots <= UINT32_MAX ? 4 : 8;
    return (struct dict_table){slots, bytes, keys + (is_old ? OLD_INDICES : INDICES)};
}

static ssize_t index_in(struct dict_table table, size_t slot) {
    const void *at = table.indices + slot * table.slot_bytes;
    return table.slot_bytes == 1   ? *(const int8_t *)at
           : table.slot_bytes == 2 ? *(const int16_t *)at
           : table.slot_bytes == 4 ? *(const int32_t *)at
                                   : *(const int64_t *)at;
}

/* Says whether a key is a str or an int like the wanted one, with no __eq__ of its own. */
static bool compares_plainly(const PyObject *key, const PyObject *wanted) {
    const struct xp_type *type = xp_type_of(key), *plain = xp_type_of(wanted);
    return type->flags & plain->flags & (XP_TYPE_IS_STR | XP_TYPE_IS_INT) &&
           type->richcompare == plain->richcompare;
}

/* Visits the slots that CPython would, but gives up where that would call a key's own __eq__. */
static struct xp_found search(PyObject *dict, PyObject *wanted) {
    enum { PERTURB_SHIFT = 5 };
    const struct dict_table table = table_of(dict);
    const struct dict_entry *entries =
        (const void *)(table.indices + table.slots * table.slot_bytes);
    const ssize_t hash = xp_type_of(wanted)->hash(wanted);
    size_t slot = (size_t)hash, perturb = (size_t)hash;
    for (int count = 0; count < LONGEST_SEARCH; count++) {
        ssize_t index = index_in(table, slot &= table.slots - 1);
        if (index == NEVER_USED)
            return xp_not_found(XP_WHY_NO_ITEM);
        if (index != REMOVED && entries[index].hash == hash) {
            PyObject *key = entries[index].key;
            if (!compares_plainly(key, wanted))
                return xp_not_found(XP_WHY_NOT_STORED);
            if (xp_has_flag(key, XP_TYPE_IS_STR) ? xp_py.PyUnicode_Compare(key, wanted) == 0
                                                 : xp_compare_ints(key, XP_EQUAL, wanted))
                return xp_found_new(xp_py_keep(entries[index].value));
        }
        slot = slot * 5 + (perturb >>= PERTURB_SHIFT) + 1;
    }
    return xp_not_found(XP_WHY_TOO_LARGE);
}

struct xp_found xp_dict_item(PyObject *dict, PyObject *key) {
    if (kind_of_keys(dict) == kind_of_mixed_keys)
        return search(dict, key);
    PyObject *value =
        xp_has_flag(key, XP_TYPE_IS_STR) ? xp_py.PyDict_GetItemWithError(dict, key) : NULL;
    return value ? xp_found_new(xp_py_keep(value)) : xp_not_found(XP_WHY_NO_ITEM);
}

PyObject *xp_class_item(void *type, PyObject *name) {
    const PyObject *classes = ((const struct xp_type *)type)->mro;
    if (!classes)
        return NULL;
    PyObject *const *bases = xp_items_of(classes);
    for (ssize_t index = 0; index < xp_size_of(classes); index++) {
        PyObject *dict = ((const struct xp_type *)bases[index])->dict;
        if (XP_LIKELY(!dict || kind_of_keys(dict) != kind_of_mixed_keys))
            continue;
        const struct xp_found found = search(dict, name);
        xp_py.Py_DecRef(found.object);
        if (found.why && found.why != XP_WHY_NO_ITEM)
            return unreadable_property;
    }
    return xp_py._PyType_Lookup(type, name);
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
