/* SPDX-License-Identifier: Apache-2.0 */
/* What is wanted of each code object. It is judged at first sight, in C: bytecode could run one of
 * the program's signal handlers. The verdict is kept in the object itself, and so goes with it. */
#ifndef XPROBE_AGENT_PYTHON_FUNCTIONS_H
#define XPROBE_AGENT_PYTHON_FUNCTIONS_H

#include "python/api.h"

enum xp_function_flag {
    XP_FUNCTION_SELECTED = 1,
    XP_FUNCTION_HIDES = 2,   /* itself and its callees */
    XP_FUNCTION_REVEALS = 4, /* them again */
    XP_FUNCTION_RESUMABLE = 8,
    XP_FUNCTION_CALIBRATES = 16,
    XP_FUNCTION_UNJUDGED = 32, /* for now, since the hooks are being changed */
    XP_FUNCTION_CYTHON = 64,
    XP_FUNCTION_RULES = XP_FUNCTION_HIDES | XP_FUNCTION_REVEALS,
};

/* The two names are numbers in the registry. */
struct xp_function {
    uint64_t flags : 7, round : 13, name : 22, main_name : 22;
};

extern struct xp_functions {
    ssize_t extra_index;
    unsigned round;
    PyObject *scope; /* the ContextVar of xprobe.profile and noprofile, once they are in use */
} xp_functions __attribute__((visibility("hidden")));

/* It takes the parts of protocol.h's `python_config`. False, with an exception set, on failure. */
bool xp_functions_init(PyObject *globs, PyObject *include, PyObject *exclude, PyObject *qualnames);
void xp_functions_deinit(void);
/* After the interpreter has been finalised. */
void xp_functions_abandon(void);

struct xp_function xp_function_judge(PyObject *code);
void xp_function_remember(PyObject *code, struct xp_function function);

/* For the code of the current frame. It has no flags if it is of no interest. */
static inline struct xp_function xp_function_of(PyObject *code) {
    union {
        void *extra;
        struct xp_function function;
    } kept = {0};
    xp_py.PyUnstable_Code_GetExtra(code, xp_functions.extra_index, &kept.extra);
    return XP_LIKELY(kept.function.round == xp_functions.round) ? kept.function
                                                                : xp_function_judge(code);
}

#endif
