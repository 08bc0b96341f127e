/* SPDX-License-Identifier: Apache-2.0 */
/* Turns the values of a Python call's entry into JSON. */
#ifndef XPROBE_TAKE_VALUES_H
#define XPROBE_TAKE_VALUES_H

#include "../agent_state.h"

/* Sets `texts[INDEX]` for each value, and returns the mask of those indexes. The texts are valid
 * until the next call. If the bytes make no sense, it counts that as damage and returns 0. */
uint8_t take_values(struct xp_agent_drain *drain, struct xp_chars bytes,
                    struct xp_chars texts[XP_MOST_VALUES]);

#endif
