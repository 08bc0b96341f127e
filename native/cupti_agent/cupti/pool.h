/* SPDX-License-Identifier: Apache-2.0 */
/* Manages the memory that is lent to CUPTI for its records. */
#ifndef XPROBE_AGENT_CUPTI_POOL_H
#define XPROBE_AGENT_CUPTI_POOL_H

#include "core/common.h"

enum xp_buffer_origin {
    XP_BUFFER_OURS,
    XP_BUFFER_RESERVE, /* may have been lent twice, so it must not be read */
    XP_BUFFER_FOREIGN, /* another tool's, so it must not be touched */
};

/* Sets aside the reserve, if this CUPTI needs one. Returns false if there is no memory for it. */
bool xp_pool_prepare(void);
/* These two start and stop counting buffers, and keeping them for reuse. */
void xp_pool_start(void);
void xp_pool_stop(void);

/* Returns a buffer for CUPTI. It returns NULL only to a CUPTI that survives that, and which then
 * drops records and counts them. */
uint8_t *xp_pool_lend(size_t *size);
/* Ends a loan. A buffer that is ours must then be recycled, once it has been read. */
enum xp_buffer_origin xp_pool_take_back(uint8_t *bytes);
void xp_pool_recycle(uint8_t *bytes);

/* Returns how many of the buffers that were lent since the start have not come back. */
uint32_t xp_pool_lent(void);
/* Returns a number that changes whenever CUPTI asks for a buffer or returns one. */
uint32_t xp_pool_traffic(void);
/* Says whether CUPTI has been given more than it should hold, since the last call. */
bool xp_pool_was_overdrawn(void);

#endif
