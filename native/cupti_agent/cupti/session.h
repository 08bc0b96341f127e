/* SPDX-License-Identifier: Apache-2.0 */
/* Starts and stops the recording of CUDA through CUPTI, which is loaded at run time. */
#ifndef XPROBE_AGENT_CUPTI_SESSION_H
#define XPROBE_AGENT_CUPTI_SESSION_H

#include "core/source.h"

/* Loads the library and subscribes. Returns 0, a CUptiResult or an xp_cupti_error. Collection
 * starts once the agent is also armed, whichever comes first. With `needs_recording` it does
 * nothing unless the agent is armed for CUDA. */
uint32_t xp_cuda_open(const char *path, bool needs_recording);
void xp_cuda_arm(const struct xp_recording *recording);
/* Disables, flushes and unsubscribes, or gives way to a tool that has come meanwhile. CUPTI stays
 * loaded: to finalise it is not safe. */
void xp_cuda_close(void);
/* Flushes CUPTI's buffers. Returns how many milliseconds may pass before the next call, or
 * XP_NO_TICK. */
int xp_cuda_tick(void);

#endif
