/* SPDX-License-Identifier: Apache-2.0 */
#ifndef XPROBE_AGENT_PYTHON_H
#define XPROBE_AGENT_PYTHON_H

/* Makes Python's nvtx package ask again whether a tool is listening. Returns 0 or an errno; after
 * ETIMEDOUT it still happens, once the GIL is free. */
int xp_python_refresh_nvtx(void);

#endif
