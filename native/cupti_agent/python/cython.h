/* SPDX-License-Identifier: Apache-2.0 */
/* Records the functions of a Cython module that was built to be profiled. They call the hooks
 * themselves, with a code object, but the frame that is running is still their caller's. */
#ifndef XPROBE_AGENT_PYTHON_CYTHON_H
#define XPROBE_AGENT_PYTHON_CYTHON_H

#include "python/functions.h"

/* These two record the start and the finish of a Cython function's call. `caller` is the frame that
 * is running, or NULL. */
void xp_cython_start(const void *caller, struct xp_function function, PyObject *code);
void xp_cython_finish(const void *caller, struct xp_function function, PyObject *code,
                      PyObject *result);
/* Returns a key that stands for the frame of the generator or coroutine that is running. */
const void *xp_cython_generator(PyObject *code);

#endif
