/* SPDX-License-Identifier: Apache-2.0 */
/* Measures what the hooks cost, on functions that do nothing. Either may leave an exception set. */
#ifndef XPROBE_AGENT_PYTHON_CALIBRATION_H
#define XPROBE_AGENT_PYTHON_CALIBRATION_H

#include "core/common.h"

/* Before the hooks are set. False on failure. */
bool xp_calibrate_unhooked(void);
void xp_calibrate_hooked(void);
/* The hooks tell it the span of each call of a function that has XP_FUNCTION_CALIBRATES. */
void xp_calibration_note_span(uint64_t ns);

#endif
