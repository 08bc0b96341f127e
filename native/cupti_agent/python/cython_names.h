/* SPDX-License-Identifier: Apache-2.0 */
/* Recognises the functions of Cython modules, and finds the names of those modules. */
#ifndef XPROBE_AGENT_PYTHON_CYTHON_NAMES_H
#define XPROBE_AGENT_PYTHON_CYTHON_NAMES_H

#include "python/text.h"

/* Says whether the code that a hook was called for is a Cython function's. Such a function has no
 * frame of its own. */
bool xp_cython_is_running(PyObject *code);
/* Adds the name of the function's module to `name`. */
void xp_cython_add_module(struct xp_name *name, PyObject *code);

#endif
