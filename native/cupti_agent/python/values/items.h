/* SPDX-License-Identifier: Apache-2.0 */
/* Reads the items and the length of the built-in containers, and of their subclasses that leave
 * __getitem__ and __len__ as they are. */
#ifndef XPROBE_AGENT_PYTHON_VALUES_ITEMS_H
#define XPROBE_AGENT_PYTHON_VALUES_ITEMS_H

#include "python/values/objects.h"

/* `key` must be an exact str or int. */
struct xp_found xp_item(struct xp_found container, PyObject *key);
struct xp_found xp_length(struct xp_found container);
/* Returns the type list, tuple or deque if the object is one of those, or else NULL. */
const struct xp_type *xp_sequence_base(const PyObject *object);

#endif
