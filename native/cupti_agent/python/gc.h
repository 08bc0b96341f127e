/* SPDX-License-Identifier: Apache-2.0 */
/* Records garbage collections, through gc.callbacks. */
#ifndef XPROBE_AGENT_PYTHON_GC_H
#define XPROBE_AGENT_PYTHON_GC_H

#include "core/common.h"

/* Adds the agent's callback. On failure it returns false, with an exception set. */
bool xp_gc_install(void);
void xp_gc_remove(void);

#endif
