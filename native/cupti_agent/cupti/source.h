/* SPDX-License-Identifier: Apache-2.0 */
/* Makes CUPTI a source of events. It is the only source that needs a thread while it records. */
#ifndef XPROBE_AGENT_CUPTI_SOURCE_H
#define XPROBE_AGENT_CUPTI_SOURCE_H

#include "core/source.h"

extern const struct xp_source xp_cupti_source;

/* Asks xprobe which CUPTI to use, and starts it. A launched command's driver calls this in
 * cuInit. */
void xp_cupti_start_with_driver(void);

#endif
