/* SPDX-License-Identifier: Apache-2.0 */
/* Measures what the hooks cost, on functions that do nothing. Either measurement may leave an
 * exception set. */
#ifndef XPROBE_AGENT_PYTHON_CALIBRATION_H
#define XPROBE_AGENT_PYTHON_CALIBRATION_H

#include "core/common.h"

/* Times a call before the hooks are set. Returns false on failure. */
bool xp_calibrate_unhooked(void);
/* Times a call with the hooks set, and reports their cost to xprobe. */
void xp_calibrate_hooked(void);
/* Takes from the hooks the span of each call of a function that has XP_FUNCTION_CALIBRATES. */
void xp_calibration_note_span(uint64_t ns);

#endif
