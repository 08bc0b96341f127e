/* SPDX-License-Identifier: Apache-2.0 */
/* Puts a function of the agent's in place of a C function that a type or a method points to. No
 * Python object changes, and only the calls of that one function cost anything.
 *
 * A replacement always calls the original, and may be called after it has been taken out again,
 * even by another interpreter. So a patch never forgets its original. */
#ifndef XPROBE_AGENT_PYTHON_TASKS_PATCHES_H
#define XPROBE_AGENT_PYTHON_TASKS_PATCHES_H

#include "python/values/objects.h"

enum { METH_VARARGS = 1, METH_KEYWORDS = 2, METH_O = 8 };

/* Holds one replacement. It must be static. */
struct xp_patch {
    void *replacement;
    union {
        void *original;
        PyObject *(*with_object)(PyObject *self, PyObject *argument);
        PyObject *(*with_tuple)(PyObject *self, PyObject *arguments, PyObject *keywords);
        PyObject *(*with_array)(PyObject *self, PyObject *const *arguments, ssize_t count,
                                PyObject *names);
        PyObject *(*positional)(PyObject *self, PyObject *const *arguments, ssize_t count);
        void (*dealloc)(PyObject *self);
        int (*init)(PyObject *self, PyObject *arguments, PyObject *keywords);
        ssize_t (*hash)(const void *self);
    };
    void **place;        /* NULL while the replacement is not in use */
    PyObject *weak_type; /* only if the place is in a type that can be freed */
    struct xp_patch *next;
};

/* Says whether the replacement is in use. It is not once its type has been freed. */
bool xp_patch_is_applied(const struct xp_patch *patch);
/* Replaces one of a type's slots. */
void xp_patch_slot(struct xp_patch *patch, struct xp_type *type, void **slot);
/* Replaces a method's function, if the method has these flags and lies in a binary's writable data.
 * It accepts NULL, and may let the GIL go. */
void xp_patch_method(struct xp_patch *patch, PyMethodDef *method, int flags);
/* Does that for a class's method whose replacement takes an array. The class may be NULL. */
void xp_patch_named(struct xp_patch *patch, void *type, const char *name);
/* Puts every original back. After the interpreter has been finalised, what is in a type on the heap
 * is left there. */
void xp_patches_undo(bool may_release);

/* Returns the definition of a function that is written in C or Cython, or else NULL. Some builds of
 * Cython keep something else there, which xp_patch_method refuses. */
PyMethodDef *xp_definition_of(const PyObject *function);
/* Searches the binary that contains `address` for a method's definition. Returns NULL if there is
 * none with that name and those flags. It lets the GIL go. */
PyMethodDef *xp_definition_near(const void *address, const char *name, int flags);

#endif
