/* SPDX-License-Identifier: Apache-2.0 */
/* Lists what can be read from an object, so that xprobe can propose another expression. */
#ifndef XPROBE_AGENT_PYTHON_VALUES_OUTLINE_H
#define XPROBE_AGENT_PYTHON_VALUES_OUTLINE_H

#include "core/text.h"
#include "python/values/objects.h"

/* Returns the text of an XP_ENTRY_OUTLINE, which is valid until the next call. The names are the
 * first and the last str in the rest of the expression, or NULL. */
struct xp_text xp_outline(PyObject *object, PyObject *next_name, PyObject *last_name);

#endif
