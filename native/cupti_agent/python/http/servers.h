/* SPDX-License-Identifier: Apache-2.0 */
/* Watches Python's web servers, for http:request. It needs neither of the hooks for calls, so no
 * other code slows down. Everything here needs the GIL.
 *
 * A patch goes on the slot that reads the attributes of each class of signs.c. No Python object
 * changes. reading.c then finds what the server knows, and requests.c writes the span. */
#ifndef XPROBE_AGENT_PYTHON_HTTP_SERVERS_H
#define XPROBE_AGENT_PYTHON_HTTP_SERVERS_H

#include "core/common.h"

/* Watches the servers that are loaded, and those that the program imports later. */
bool xp_servers_watch(void);
/* Makes the patches do nothing. xp_patches_undo takes them out. */
void xp_servers_forget(void);

#endif
