/* SPDX-License-Identifier: Apache-2.0 */
/* Builds a name out of Python's strings. No code of the program's runs. */
#ifndef XPROBE_AGENT_PYTHON_TEXT_H
#define XPROBE_AGENT_PYTHON_TEXT_H

#include "core/text.h"
#include "python/api.h"

/* Holds a name that is being built. What does not fit is left out, and it always ends in a NUL. */
struct xp_name {
    uint32_t bytes;
    char chars[1024];
};

void xp_name_add(struct xp_name *name, const char *chars);
/* These two add a str. They return false if the object is no str. */
bool xp_name_add_str(struct xp_name *name, PyObject *str);
bool xp_name_add_attribute(struct xp_name *name, PyObject *object, const char *attribute);
/* Adds the arguments of the call that is starting, such as `(a=1, b=<Tensor>)`. */
void xp_name_add_arguments(struct xp_name *name, PyObject *code, const void *frame);

static inline struct xp_text xp_name_text(const struct xp_name *name) {
    return (struct xp_text){.chars = name->chars, .bytes = name->bytes};
}

#endif
