/* SPDX-License-Identifier: Apache-2.0 */
/* Keeps Python's nvtx package from growing while nothing records.
 *
 * The package asks once for each domain whether a tool is listening. If one is, it keeps every
 * message for good. So unless the agent is preloaded, the answer is yes only while xprobe records
 * NVTX, and package.py passes each change on to the package. */
#ifndef XPROBE_AGENT_NVTX_PACKAGE_H
#define XPROBE_AGENT_NVTX_PACKAGE_H

#include <stdbool.h>

/* Takes an address in the data of an image whose tables the agent fills, and remembers the image if
 * it is the package's. */
void xp_package_note_image(const void *data);

/* Two of NVTX's callbacks call these with their return addresses, which show whether the package is
 * the caller. */
bool xp_package_is_enabled(const void *caller);
void xp_package_note_registration(const void *caller);

/* Makes a package that was in use before this recording ask for a tool again. Returns 0 or an
 * errno. After ETIMEDOUT that still happens, once the GIL is free. */
int xp_package_refresh(void);

void xp_package_arm(bool is_wanted);
void xp_package_disarm(bool may_wait);

#endif
