/* SPDX-License-Identifier: Apache-2.0 */
/* Writes what an expression has led to as one of the items of protocol.h. */
#ifndef XPROBE_AGENT_PYTHON_VALUES_ENCODING_H
#define XPROBE_AGENT_PYTHON_VALUES_ENCODING_H

#include "python/values/objects.h"

/* Writes an item of at most XP_LONGEST_VALUE bytes, and returns its end. If the item does not stand
 * for all of the value, it also sets `why`. */
char *xp_encode(char *out, struct xp_found found, bool is_key, enum xp_why *why);

#endif
