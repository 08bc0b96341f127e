/* SPDX-License-Identifier: Apache-2.0 */
/* Makes CPython a source of events, by setting and removing the hooks. Whoever has the GIL brings
 * them into line with the recording: a helper thread, the interpreter at its start, or a hook. */
#ifndef XPROBE_AGENT_PYTHON_SOURCE_H
#define XPROBE_AGENT_PYTHON_SOURCE_H

#include "core/source.h"

extern const struct xp_source xp_python_source;

/* Has the main thread call `body` when it next runs Python. This needs no GIL, and takes one brief
 * lock. */
void xp_python_call_soon(int (*body)(void *));
/* Runs `body` with the GIL, on a thread of the agent's. Returns false if no interpreter runs. */
bool xp_python_with_gil(void (*body)(void));
/* Sets the hooks as a launched command starts. `caller` is an address in the interpreter's code,
 * and has the GIL. */
void xp_python_start_with_interpreter(const void *caller);

#endif
