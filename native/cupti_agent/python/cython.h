/* SPDX-License-Identifier: Apache-2.0 */
/* Functions of a Cython module that was built to be profiled. They call the hooks themselves, with
 * a code object, but the frame that is running is still their caller's. */
#ifndef XPROBE_AGENT_PYTHON_CYTHON_H
#define XPROBE_AGENT_PYTHON_CYTHON_H

#include "python/functions.h"
#include "python/text.h"

/* Whether the code that a hook was called for is such a function's. */
bool xp_cython_is_running(PyObject *code);
/* Adds the name of its module. */
void xp_cython_add_module(struct xp_name *name, PyObject *code);

/* Each takes the frame that is running, or NULL. */
void xp_cython_start(const void *caller, struct xp_function function, PyObject *code);
void xp_cython_finish(const void *caller, struct xp_function function, PyObject *code,
                      bool is_unwinding);
/* What stands for the frame of the generator or coroutine that is running. */
const void *xp_cython_generator(PyObject *code);

#endif
