/* SPDX-License-Identifier: Apache-2.0 */
/* Writes a Python call, collection, span or mark, if it is selected. The agent has paired the ends.
 */
#ifndef XPROBE_TAKE_PYTHON_H
#define XPROBE_TAKE_PYTHON_H

#include "../agent_state.h"

void take_python(struct xp_agent_drain *drain, const struct item *item);

#endif
