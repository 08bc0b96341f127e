/* SPDX-License-Identifier: Apache-2.0 */
#include "python/values/attributes.h"

#include "python/values/arrays.h"

/* These are offsets in CPython's descriptors. The definition is a PyMemberDef or a PyGetSetDef. */
enum { DEFINITION = 40, WRAPPED_FUNCTION = 48 };

struct member {
    const char *name;
    int type;
    ssize_t offset;
    int flags;
};

enum { MEMBER_IS_AUDITED = 2, MEMBER_OF_OBJECT = 16 };

/* Says whether a type's __getattribute__ is one that starts with what is stored. */
static bool has_usual_lookup(struct xp_type *type) {
    void *lookup = type->getattro;
    if (XP_LIKELY(lookup == xp_py.PyObject_GenericGetAttr))
        return true;
    /* A class with __getattr__ has another slot, which calls its __getattribute__ first. */
    const PyObject *method = xp_class_item(type, xp_known_names.__getattribute__);
    if (xp_py_is(method, xp_py.PyWrapperDescr_Type))
        lookup = xp_py_field(method, WRAPPED_FUNCTION);
    return lookup == xp_py.PyObject_GenericGetAttr ||
           lookup == ((struct xp_type *)xp_py.PyModule_Type)->getattro ||
           lookup == ((struct xp_type *)xp_py.PyType_Type)->getattro;
}

static struct xp_found call_getter(PyObject *descriptor, PyObject *object) {
    PyObject *value = xp_type_of(descriptor)->descr_get(descriptor, object, object->type);
    if (!value)
        xp_py.PyErr_Clear();
    return value ? xp_found_new(value) : xp_not_found(XP_WHY_NO_ATTRIBUTE);
}

/* Reads one of __slots__, or a field of a struct in C. */
static struct xp_found read_member(PyObject *descriptor, PyObject *object) {
    const struct member *member = xp_py_field(descriptor, DEFINITION);
    if (member->flags & MEMBER_IS_AUDITED || !xp_is_instance(object, xp_owner_of(descriptor)))
        return xp_not_found(XP_WHY_PROPERTY);
    if (member->type != MEMBER_OF_OBJECT)
        return call_getter(descriptor, object);
    PyObject *value = xp_py_field(object, (size_t)member->offset);
    return value ? xp_found_new(xp_py_keep(value)) : xp_not_found(XP_WHY_NO_ATTRIBUTE);
}

/* Reads a property that is written in C. Such a getter can do anything, so only those that are
 * known to return what is stored are called. */
static struct xp_found read_getset(PyObject *descriptor, PyObject *object) {
    const struct xp_type *owner = xp_owner_of(descriptor);
    const char *name = xp_py_field(xp_py_field(descriptor, DEFINITION), 0);
    if (!xp_is_instance(object, owner))
        return xp_not_found(XP_WHY_PROPERTY);
    if (xp_is_array_base(owner))
        return xp_array_attribute(object, owner, name);
    bool has_names = owner == xp_py.PyType_Type || owner == xp_py.PyFunction_Type;
    bool is_known = has_names ? strcmp(name, "__name__") == 0 || strcmp(name, "__qualname__") == 0
                              : !owner->base && strcmp(name, "__class__") == 0;
    return is_known ? call_getter(descriptor, object) : xp_not_found(XP_WHY_PROPERTY);
}

struct xp_type *xp_enum_base(const PyObject *object) {
    const struct xp_type *type = xp_type_of(object);
    if (type->head.type == xp_py.PyType_Type || !type->mro)
        return NULL;
    for (ssize_t index = 0; index < xp_size_of(type->mro); index++) {
        struct xp_type *base = (struct xp_type *)xp_py.PyTuple_GetItem(type->mro, index);
        const char *maker = xp_type_of(&base->head)->name;
        if (strcmp(base->name, "Enum") == 0 &&
            (strcmp(maker, "EnumType") == 0 || strcmp(maker, "EnumMeta") == 0))
            return base;
    }
    return NULL;
}

/* Returns where a member of an enumeration stores its `name` or its `value`, which are properties.
 * For any other descriptor it returns NULL. */
static PyObject *enum_field(const PyObject *descriptor, const PyObject *object, PyObject *name) {
    const char *text = xp_ascii_of(name);
    bool is_name = text && strcmp(text, "name") == 0, is_value = text && strcmp(text, "value") == 0;
    struct xp_type *base = is_name || is_value ? xp_enum_base(object) : NULL;
    if (!base || xp_class_item(base, name) != descriptor)
        return NULL;
    return is_name ? xp_known_names._name_ : xp_known_names._value_;
}

/* Reads a field of a named tuple. Its getter would raise an exception if the tuple were short. */
static struct xp_found read_named_item(const PyObject *descriptor, const PyObject *tuple) {
    size_t index = (size_t)xp_py_field(descriptor, sizeof(PyObject));
    PyObject *item = index < (size_t)xp_size_of(tuple) ? xp_items_of(tuple)[index] : NULL;
    return item ? xp_found_new(xp_py_keep(item)) : xp_not_found(XP_WHY_NO_ATTRIBUTE);
}

/* Reads through a descriptor that comes before the instance's own dict. */
static struct xp_found read_data_descriptor(PyObject *descriptor, PyObject *object,
                                            PyObject *name) {
    const struct xp_type *type = xp_type_of(descriptor);
    if (type == xp_py.PyMemberDescr_Type)
        return read_member(descriptor, object);
    if (type == xp_py.PyGetSetDescr_Type)
        return read_getset(descriptor, object);
    if (xp_has_flag(object, XP_TYPE_IS_TUPLE) &&
        (xp_is_native_type(type, "_collections._tuplegetter") ||
         xp_is_native_type(type, "collections._tuplegetter")))
        return read_named_item(descriptor, object);
    PyObject *field = enum_field(descriptor, object, name);
    bool is_stored = field && !xp_class_item(object->type, field);
    return is_stored ? xp_attribute(object, field) : xp_not_found(XP_WHY_PROPERTY);
}

/* Returns what a class holds under a name, unless that is a descriptor. */
static struct xp_found read_class_variable(PyObject *variable) {
    if (xp_type_of(variable)->descr_get)
        return xp_not_found(XP_WHY_PROPERTY);
    return xp_found_new(xp_py_keep(variable));
}

/* Returns the number that stands for a class as it is now, or 0 if it has none. */
static inline unsigned version_of(const struct xp_type *type) {
    enum { FIRST_WITHOUT_FLAG = 13 };
    return xp_py.minor >= FIRST_WITHOUT_FLAG || type->flags & XP_TYPE_HAS_VERSION ? type->version
                                                                                  : 0;
}

struct xp_found xp_attribute(PyObject *object, PyObject *name) {
    return xp_attribute_again(object, name, &(struct xp_lookup){0});
}

struct xp_found xp_attribute_again(PyObject *object, PyObject *name, struct xp_lookup *last) {
    struct xp_type *type = xp_type_of(object);
    PyObject *inherited = last->inherited, *own, *dict;
    if (!XP_LIKELY(last->type == type && last->version && last->version == version_of(type))) {
        if (!has_usual_lookup(type))
            return xp_not_found(XP_WHY_OWN_CODE);
        inherited = xp_class_item(type, name);
        /* Nothing is remembered that could be freed. */
        if (!inherited || (xp_py_is(inherited, xp_py.PyGetSetDescr_Type) &&
                           xp_is_array_base(xp_owner_of(inherited))))
            *last = (struct xp_lookup){type, version_of(type), inherited};
    }
    bool has_getter = inherited && xp_type_of(inherited)->descr_get;
    if (has_getter && xp_type_of(inherited)->descr_set)
        return read_data_descriptor(inherited, object, name);
    if (type->flags & XP_TYPE_IS_TYPE) {
        if ((own = xp_class_item(object, name)))
            return read_class_variable(own);
    } else if ((dict = xp_instance_dict(object))) {
        struct xp_found found = xp_dict_item(dict, name);
        if (found.why != XP_WHY_NO_ITEM)
            return found;
    } else if (!has_getter && type->flags & XP_TYPE_MANAGES_DICT) {
        /* The values are kept without a dict. With no getter to call, this only looks them up. */
        if ((own = xp_py._PyObject_GenericGetAttrWithDict(object, name, NULL, true)))
            return xp_found_new(own);
    }
    if (inherited)
        return read_class_variable(inherited);
    bool has_fallback = xp_class_item(type, xp_known_names.__getattr__);
    return xp_not_found(has_fallback ? XP_WHY_NOT_STORED : XP_WHY_NO_ATTRIBUTE);
}
