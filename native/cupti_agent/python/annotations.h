/* SPDX-License-Identifier: Apache-2.0 */
/* Provides the functions that xprobe.span and xprobe.mark call, as sys._xprobe_hooks. */
#ifndef XPROBE_AGENT_PYTHON_ANNOTATIONS_H
#define XPROBE_AGENT_PYTHON_ANNOTATIONS_H

#include "core/common.h"

/* Sets sys._xprobe_hooks. On failure it returns false, with an exception set. */
bool xp_annotations_install(void);
void xp_annotations_remove(void);

#endif
