/* SPDX-License-Identifier: Apache-2.0 */
/* Reads an attribute as Python would, as long as it is stored and no code has to work it out. */
#ifndef XPROBE_AGENT_PYTHON_VALUES_ATTRIBUTES_H
#define XPROBE_AGENT_PYTHON_VALUES_ATTRIBUTES_H

#include "python/values/objects.h"

/* Remembers what the last class had under one name. It starts as zeros. */
struct xp_lookup {
    const void *type; /* Before 3.11, sys._clear_type_cache() lets another class take a version. */
    unsigned version; /* of the class; CPython gives it a new one whenever it changes */
    PyObject *inherited;
};

/* `name` must be an exact str. The first is for a name that is read again and again. */
struct xp_found xp_attribute_again(PyObject *object, PyObject *name, struct xp_lookup *last);
struct xp_found xp_attribute(PyObject *object, PyObject *name);
/* Returns the class enum.Enum if the object is a member of an enumeration, or else NULL. */
struct xp_type *xp_enum_base(const PyObject *object);

#endif
