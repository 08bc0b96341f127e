/* SPDX-License-Identifier: Apache-2.0 */
/* Reads the values of --value and --key from calls. objects.h has the rules that keep the program
 * from noticing. Everything here needs the GIL. */
#ifndef XPROBE_AGENT_PYTHON_VALUES_VALUES_H
#define XPROBE_AGENT_PYTHON_VALUES_VALUES_H

#include "core/entries.h"
#include "python/api.h"
#include "python/values/parameters.h"

/* Says which values one function has. The masks have a bit for each value of the recording. */
struct __attribute__((packed)) xp_binding {
    uint8_t at_start, at_return;
    struct xp_slot slots[XP_MOST_VALUES];
};

/* Says whether the recording has any values. */
extern bool xp_values_are_wanted __attribute__((visibility("hidden")));

/* Takes the values of the ring's Python configuration. Returns XP_PYTHON_HOOKED if they can be
 * read. It runs Python, so it must come before the hooks. */
enum xp_python_state xp_values_init(PyObject *values);
void xp_values_deinit(void);
/* Forgets the values without touching their objects, after the interpreter has been finalised. */
void xp_values_abandon(void);

/* Works out which of the `wanted` values a function has, and remembers that in its code. Returns
 * their mask. */
unsigned xp_values_bind(PyObject *code, PyObject *parameters, unsigned wanted);
/* Returns what xp_values_bind has remembered. */
const struct xp_binding *xp_values_binding(PyObject *code);

/* These two read values into a buffer that the next reading overwrites, so nothing that could let
 * the GIL go may come before they are written. The first returns false if --where leaves the call
 * out. For the first, `frame` is NULL if the call has none. For the second, `result` is NULL if the
 * call did not return. */
bool xp_values_read_start(const struct xp_binding *binding, const void *frame,
                          struct xp_bytes *values);
struct xp_bytes xp_values_read_return(unsigned wanted, PyObject *result, bool is_cython);

#endif
