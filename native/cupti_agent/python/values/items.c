/* SPDX-License-Identifier: Apache-2.0 */
#include "python/values/items.h"

#include "python/values/arrays.h"

static bool is_deque(const struct xp_type *type) {
    return xp_is_native_type(type, "collections.deque");
}

const struct xp_type *xp_sequence_base(const PyObject *object) {
    if (xp_has_flag(object, XP_TYPE_IS_LIST | XP_TYPE_IS_TUPLE))
        return xp_has_flag(object, XP_TYPE_IS_LIST) ? xp_py.PyList_Type : xp_py.PyTuple_Type;
    const struct xp_type *type = xp_type_of(object);
    while (type && !is_deque(type))
        type = type->base;
    return type;
}

static inline bool is_sequence(const struct xp_type *type) {
    return type == xp_py.PyList_Type || type == xp_py.PyTuple_Type ||
           type == xp_py.PyUnicode_Type || type == xp_py.PyBytes_Type ||
           type == xp_py.PyByteArray_Type;
}

/* Returns the type in C that an object has a special method from, or NULL if that is in Python. */
static const struct xp_type *origin_of(const PyObject *method, const PyObject *name,
                                       const PyObject *object) {
    enum { OWN_NAME = 24 };
    if (!xp_py_is(method, xp_py.PyWrapperDescr_Type) && !xp_py_is(method, xp_py.PyMethodDescr_Type))
        return NULL;
    const struct xp_type *owner = xp_owner_of(method);
    /* A class can take a method from an unrelated type, or give it another name. */
    if (xp_py_field(method, OWN_NAME) != name || !xp_is_instance(object, owner))
        return NULL;
    /* torch.Size differs from a tuple only in what a slice of it is. */
    return xp_is_native_type(owner, "torch.Size") ? xp_py.PyTuple_Type : owner;
}

/* Returns the position that an index stands for, which may count from the end, or -1. */
static ssize_t position_of(PyObject *index, ssize_t length) {
    int overflow;
    long long number = xp_py.PyLong_AsLongLongAndOverflow(index, &overflow);
    if (overflow || number < -length || number >= length)
        return -1;
    return number < 0 ? number + length : number;
}

struct xp_found xp_item(struct xp_found container, PyObject *key) {
    PyObject *object = xp_object_in(container);
    const struct xp_type *type = object ? xp_type_of(object) : NULL;
    if (object && type != xp_py.PyDict_Type && !is_sequence(type)) {
        const PyObject *method = xp_class_item(object->type, xp_known_names.__getitem__);
        type = origin_of(method, xp_known_names.__getitem__, object);
        if (!type || !(type == xp_py.PyDict_Type || is_sequence(type) || is_deque(type)))
            return xp_not_found(method ? XP_WHY_OWN_CODE : XP_WHY_UNSUITED);
    }
    if (type == xp_py.PyDict_Type)
        return xp_dict_item(object, key);
    if (!xp_has_flag(key, XP_TYPE_IS_INT))
        return xp_not_found(XP_WHY_UNSUITED);
    ssize_t position =
        position_of(key, object ? type->as_sequence->length(object) : container.dimensions);
    if (position < 0)
        return xp_not_found(XP_WHY_NO_ITEM);
    if (type == xp_py.PyList_Type || type == xp_py.PyTuple_Type) {
        PyObject *item = xp_items_of(object)[position];
        return item ? xp_found_new(xp_py_keep(item)) : xp_not_found(XP_WHY_NO_ITEM);
    }
    return xp_found_new(object ? type->as_sequence->item(object, position)
                               : xp_py.PyLong_FromLongLong(container.sizes[position]));
}

static struct xp_found found_length(ssize_t length) {
    return xp_found_new(xp_py.PyLong_FromLongLong(length));
}

struct xp_found xp_length(struct xp_found container) {
    PyObject *object = xp_object_in(container);
    if (!object)
        return found_length(container.dimensions);
    const struct xp_type *type = xp_type_of(object);
    const PyObject *method = NULL;
    if (type != xp_py.PyDict_Type && !is_sequence(type)) {
        if (!(method = xp_class_item(object->type, xp_known_names.__len__)))
            return xp_not_found(XP_WHY_UNSUITED);
        type = origin_of(method, xp_known_names.__len__, object);
    }
    if (type == xp_py.PyDict_Type)
        return found_length(xp_py.PyDict_Size(object));
    if (type && (is_sequence(type) || type == xp_py.PySet_Type || type == xp_py.PyFrozenSet_Type ||
                 is_deque(type)))
        return found_length(type->as_sequence->length(object));
    return xp_array_length(object, method);
}
