/* SPDX-License-Identifier: Apache-2.0 */
/* Decides what is wanted of each code object, when a hook first sees it. That is done in C, because
 * bytecode could run one of the program's signal handlers. The result is kept in the code object
 * itself, and so is freed with it. */
#ifndef XPROBE_AGENT_PYTHON_FUNCTIONS_H
#define XPROBE_AGENT_PYTHON_FUNCTIONS_H

#include "python/api.h"

enum xp_function_flag {
    XP_FUNCTION_SELECTED = 1,
    XP_FUNCTION_HIDES = 2,   /* itself and its callees */
    XP_FUNCTION_REVEALS = 4, /* itself and its callees, inside a call that hides them */
    XP_FUNCTION_RESUMABLE = 8,
    XP_FUNCTION_CALIBRATES = 16,
    XP_FUNCTION_UNCLASSIFIED = 32, /* not decided yet, since the hooks are being changed */
    XP_FUNCTION_CYTHON = 64,
    XP_FUNCTION_RULES = XP_FUNCTION_HIDES | XP_FUNCTION_REVEALS,
};

/* Holds what was decided for a code object. The two names are numbers in the registry, and `round`
 * says which recording's rules applied. */
struct xp_function {
    uint64_t flags : 7, round : 13, name : 22, main_name : 22;
};

extern struct xp_functions {
    ssize_t extra_index;
    unsigned round;
    PyObject *scope; /* the ContextVar of xprobe.profile and noprofile, once they are in use */
} xp_functions __attribute__((visibility("hidden")));

/* Sets the rules from the parts of the ring's Python configuration, which protocol.h describes. On
 * failure it returns false, with an exception set. */
bool xp_functions_init(PyObject *globs, PyObject *include, PyObject *exclude, PyObject *qualnames);
void xp_functions_deinit(void);
/* Forgets the rules without touching their objects, after the interpreter has been finalised. */
void xp_functions_abandon(void);

/* Applies the rules to a code object, and remembers the result in it. */
struct xp_function xp_function_classify(PyObject *code);
void xp_function_remember(PyObject *code, struct xp_function function);

/* Returns what is wanted of the current frame's code. The result has no flags if nothing is. */
static inline struct xp_function xp_function_of(PyObject *code) {
    union {
        void *extra;
        struct xp_function function;
    } kept = {0};
    xp_py.PyUnstable_Code_GetExtra(code, xp_functions.extra_index, &kept.extra);
    return XP_LIKELY(kept.function.round == xp_functions.round) ? kept.function
                                                                : xp_function_classify(code);
}

#endif
