/* SPDX-License-Identifier: Apache-2.0 */
/* Runs a thread for the sources that cannot record without one. At the end, that thread finishes
 * the recording and leaves. */
#ifndef XPROBE_AGENT_TICKER_H
#define XPROBE_AGENT_TICKER_H

#include "core/ring.h"

/* Starts the thread, unless this recording has one. Returns 0 or an errno. */
int xp_ticker_start(const struct xp_recording *recording);

#endif
