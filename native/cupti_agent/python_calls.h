/* SPDX-License-Identifier: Apache-2.0 */
/* Turns what either kind of hook sees of a function into spans. A generator or a coroutine has one,
 * from its first run to its completion. */
#ifndef XPROBE_AGENT_PYTHON_CALLS_H
#define XPROBE_AGENT_PYTHON_CALLS_H

#include "python_frames.h"

void xp_call_start(const void *frame, struct xp_function function, PyObject *code);
void xp_call_finish(const void *frame, struct xp_function function, bool is_unwinding);
/* Only for a function that hides or reveals. */
void xp_call_resume(const void *frame, struct xp_function function);
void xp_call_suspend(const void *frame);

/* Times an empty function through the hooks. */
void xp_calls_calibrate(void);
/* In a forked child: the calls under way are its parent's to end. */
void xp_calls_disown(void);
void xp_calls_forget(void);
/* After the interpreter has been finalised. */
void xp_calls_abandon(void);

#endif
