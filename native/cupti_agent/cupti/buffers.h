/* SPDX-License-Identifier: Apache-2.0 */
/* Defines CUPTI's buffer callbacks, which convert the records that come back. */
#ifndef XPROBE_AGENT_CUPTI_BUFFERS_H
#define XPROBE_AGENT_CUPTI_BUFFERS_H

#include "cupti/library.h"

void xp_buffer_requested(uint8_t **buffer, size_t *size, size_t *most_records);
void xp_buffer_completed(CUcontext context, uint32_t stream, uint8_t *buffer, size_t size,
                         size_t used);

/* These two start and stop the conversion of buffers. */
void xp_buffers_start(struct xp_cuda_status *status);
void xp_buffers_stop(void);
/* Reads the clocks, and CUPTI's count of what it dropped. */
void xp_buffers_tick(struct xp_cuda_status *status);

#endif
