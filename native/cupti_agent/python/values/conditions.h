/* SPDX-License-Identifier: Apache-2.0 */
/* Tests a value against --where. xprobe tests every event again, so when in doubt this passes. */
#ifndef XPROBE_AGENT_PYTHON_VALUES_CONDITIONS_H
#define XPROBE_AGENT_PYTHON_VALUES_CONDITIONS_H

#include "python/api.h"

struct xp_condition {
    unsigned allowed; /* the xp_ordering bits for which the condition holds */
    /* A number is compared with the first, if that is not NaN, and a text with the second. */
    double number;
    const char *text;
    ssize_t text_bytes; /* negative if there is none */
};

/* Says whether an item of protocol.h is sure to fail a condition. */
bool xp_condition_fails(const struct xp_condition *condition, const char *item);

#endif
