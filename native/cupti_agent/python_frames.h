/* SPDX-License-Identifier: Apache-2.0 */
/* The calls that are under way, by the address of their frame. Unlike a stack for each thread,
 * that holds for generators, coroutines and greenlets too. The GIL guards it. */
#ifndef XPROBE_AGENT_PYTHON_FRAMES_H
#define XPROBE_AGENT_PYTHON_FRAMES_H

#include "python_functions.h"
#include "python_session.h"

struct xp_call {
    const void *frame;
    struct xp_function function;
    struct xp_python_span span; /* with no id, nothing is written */
    PyObject *label;            /* bytes: its name with its arguments */
    PyObject *watcher;          /* a weak reference to its generator */
    /* For a function that hides or reveals. */
    uint64_t rules_since_ns;
    const void *outer_ruling_frame;
};

/* A result is good until the next call of any of these, or of Python. */
struct xp_call *xp_frames_find(const void *frame);
/* The frame's call, or a zeroed one for it; or NULL if there is no room. */
struct xp_call *xp_frames_add(const void *frame);
void xp_frames_remove(struct xp_call *call);
void xp_frames_each(void (*visit)(struct xp_call *call));
/* Empties the table, and then hands over what was in it. */
void xp_frames_clear(void (*release)(struct xp_call *call));

#endif
