/* SPDX-License-Identifier: Apache-2.0 */
/* Looks into types, strings and dicts without running any of the program's code.
 *
 * Nothing in this folder that reads a value may call a slot that Python code could have filled, let
 * the GIL go, or allocate an object that the collector tracks, since that could start a collection
 * and so run finalisers. An exception is such an object. Nor may it call what checks for signals,
 * as the repr of an int does, since that runs their handlers. Everything here needs the GIL. */
#ifndef XPROBE_AGENT_PYTHON_VALUES_OBJECTS_H
#define XPROBE_AGENT_PYTHON_VALUES_OBJECTS_H

#include <string.h>

#include "python/api.h"

struct xp_sequence_slots {
    ssize_t (*length)(PyObject *);
    void *concat, *repeat;
    PyObject *(*item)(PyObject *, ssize_t);
};

/* This is the start of PyTypeObject, which extensions fill in, and which therefore never moves. */
struct xp_type {
    PyObject head;
    ssize_t size;
    const char *name;
    ssize_t basic_size, item_size;
    void *dealloc, *vectorcall_offset, *getattr, *setattr, *as_async;
    PyObject *(*repr)(PyObject *);
    void *as_number;
    struct xp_sequence_slots *as_sequence;
    void *as_mapping;
    ssize_t (*hash)(PyObject *);
    void *call, *str, *getattro, *setattro, *as_buffer;
    unsigned long flags;
    void *doc, *traverse, *clear;
    PyObject *(*richcompare)(PyObject *, PyObject *, int);
    void *weaklist_offset, *iter, *iternext;
    void *methods, *members, *getset;
    struct xp_type *base;
    PyObject *dict;
    PyObject *(*descr_get)(PyObject *, PyObject *, struct xp_type *);
    void *descr_set;
    ssize_t dict_offset;
    void *init, *alloc, *new, *free, *is_gc;
    PyObject *bases, *mro;
    void *cache, *subclasses, *weaklist, *del;
    unsigned version;
};

enum xp_type_flag {
    XP_TYPE_MANAGES_DICT = 1 << 4, /* from 3.11 */
    XP_TYPE_IS_ON_HEAP = 1 << 9,
    XP_TYPE_HAS_VERSION = 1 << 19, /* before 3.13 */
    XP_TYPE_IS_INT = 1 << 24,
    XP_TYPE_IS_LIST = 1 << 25,
    XP_TYPE_IS_TUPLE = 1 << 26,
    XP_TYPE_IS_BYTES = 1 << 27,
    XP_TYPE_IS_STR = 1 << 28,
    XP_TYPE_IS_DICT = 1 << 29,
    XP_TYPE_IS_TYPE = 1u << 31,
};

/* Holds what an expression has led to so far. It is small enough to be returned in registers. */
struct xp_found {
    union {
        PyObject *object;     /* a new reference */
        const int64_t *sizes; /* of an array's shape, for which a tuple cannot be allocated */
    };
    uint16_t why; /* an xp_why; unless it is 0, the pointer is NULL */
    uint16_t is_shape;
    int dimensions;
};

static inline struct xp_found xp_found_shape(const int64_t *sizes, int dimensions) {
    return (struct xp_found){.sizes = sizes, .is_shape = true, .dimensions = dimensions};
}

/* Returns the object that was found, or NULL for a shape and for nothing. */
static inline PyObject *xp_object_in(struct xp_found found) {
    return found.is_shape ? NULL : found.object;
}

static inline struct xp_found xp_not_found(enum xp_why why) {
    return (struct xp_found){.why = why};
}

/* Takes over a new reference. It is NULL only if there was no memory for a number or a str. */
static inline struct xp_found xp_found_new(PyObject *object) {
    if (!XP_LIKELY(object))
        xp_py.PyErr_Clear();
    return (struct xp_found){.object = object, .why = object ? 0 : XP_WHY_TOO_LARGE};
}

/* These are the interned names that are looked up in types. */
#define XP_KNOWN_NAMES(X)                                                                          \
    X(__getattr__) X(__getattribute__) X(__getitem__) X(__init__) X(__len__) X(_name_) X(_value_)
#define XP_KNOWN_NAME_MEMBER(name) PyObject *name;
extern struct xp_known_names {
    XP_KNOWN_NAMES(XP_KNOWN_NAME_MEMBER)
} xp_known_names __attribute__((visibility("hidden")));

/* Learns how this interpreter lays out its objects. Returns false if that is not as expected. */
bool xp_objects_init(void);

static inline struct xp_type *xp_type_of(const PyObject *object) {
    return object->type;
}

static inline bool xp_has_flag(const PyObject *object, unsigned long flags) {
    return xp_type_of(object)->flags & flags;
}

static inline bool xp_is_instance(const PyObject *object, const void *type) {
    return object->type == type || xp_py.PyType_IsSubtype(object->type, type);
}

/* Returns the size of a list, a tuple or bytes, or the length of a str. */
static inline ssize_t xp_size_of(const PyObject *object) {
    return *(const ssize_t *)(object + 1);
}

/* Returns the items of a list or a tuple. One that C is still filling in has NULLs among them. */
static inline PyObject *const *xp_items_of(const PyObject *sequence) {
    enum { ITEMS_OF_LIST = 24 };
    if (xp_has_flag(sequence, XP_TYPE_IS_LIST))
        return xp_py_field(sequence, ITEMS_OF_LIST);
    const struct xp_type *tuple = xp_py.PyTuple_Type;
    return (const void *)((const char *)sequence + tuple->basic_size);
}

/* Says whether a type has this name, and comes from C. A class statement can give any name. */
bool xp_is_native_type(const struct xp_type *type, const char *name);
/* Returns the name of a type without its module. */
const char *xp_short_name(const struct xp_type *type);
/* Returns the type that defined a descriptor that is written in C. */
static inline struct xp_type *xp_owner_of(const PyObject *descriptor) {
    return xp_py_field(descriptor, sizeof(PyObject));
}

/* Holds a str as CPython stores it. Asking CPython for its UTF-8 would store a copy in the str. */
struct xp_characters {
    const void *start;
    unsigned width; /* 1, 2 or 4 bytes; before 3.12, 0 if C has left the str in a legacy form */
    bool is_ascii;
};

static inline struct xp_characters xp_characters_of(const PyObject *str) {
    enum { STATE = 32, IS_COMPACT = 1 << 5, IS_ASCII = 1 << 6, FIRST_WITHOUT_WSTR = 12 };
    unsigned state = ((const unsigned char *)str)[STATE];
    /* The characters, or a pointer to them, come after the last field. ASCII has fewer fields. */
    size_t ascii_fields = xp_py.minor >= FIRST_WITHOUT_WSTR ? 40 : 48;
    size_t all_fields = xp_py.minor >= FIRST_WITHOUT_WSTR ? 56 : 72;
    const char *inside = (const char *)str + (state & IS_ASCII ? ascii_fields : all_fields);
    return (struct xp_characters){state & IS_COMPACT ? inside : xp_py_field(str, all_fields),
                                  state >> 2 & 7, state & IS_ASCII};
}

static inline uint32_t xp_character_at(struct xp_characters characters, ssize_t index) {
    return characters.width == 1   ? ((const uint8_t *)characters.start)[index]
           : characters.width == 2 ? ((const uint16_t *)characters.start)[index]
                                   : ((const uint32_t *)characters.start)[index];
}

/* Returns the characters of a str that is all ASCII, or else NULL. */
static inline const char *xp_ascii_of(const PyObject *str) {
    struct xp_characters characters = xp_characters_of(str);
    return characters.is_ascii ? characters.start : NULL;
}

enum xp_comparison { XP_LESS = 0, XP_EQUAL = 2 };
/* Compares two ints as plain ones, whatever their classes. */
bool xp_compare_ints(PyObject *left, enum xp_comparison comparison, PyObject *right);

/* Looks for an exact str or int among a dict's keys. No key's __eq__ runs, nor __missing__. */
struct xp_found xp_dict_item(PyObject *dict, PyObject *key);
/* Returns what a class or its bases hold under an exact str, as a borrowed reference, or NULL. If
 * only a key's own __eq__ could tell, it returns a property, which no caller reads. */
PyObject *xp_class_item(void *type, PyObject *name);
/* Returns an object's __dict__, or NULL if it has none so far. Asking CPython for it would create
 * it, and make the object's attributes slower for good. */
PyObject *xp_instance_dict(PyObject *object);

#endif
