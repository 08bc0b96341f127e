/* SPDX-License-Identifier: Apache-2.0 */
/* Reads what a web server has stored about a request, without running any Python code. Everything
 * here needs the GIL, accepts NULL for an object, and leaves no exception set. */
#ifndef XPROBE_AGENT_PYTHON_HTTP_READING_H
#define XPROBE_AGENT_PYTHON_HTTP_READING_H

#include "python/tasks/lookups.h"

/* clang-format off */
#define XP_HTTP_NAMES(X) \
    X(_message) X(_sock) X(_sock_fd) X(_ssl_protocol) X(_status) X(_transport) X(__name__) \
    X(disconnected) X(fileno) X(get_extra_info) X(headers_sent) X(message) X(method) X(more_body) \
    X(path) X(raw_headers) X(raw_path) X(req) X(request) X(resp) X(response_started) X(scope) \
    X(sock) X(socket) X(status) X(status_code) X(transport) X(type) X(unreader) X(upgrade)
/* clang-format on */
/* These are interned. */
extern struct xp_http_names {
    XP_HTTP_NAMES(XP_KNOWN_NAME_MEMBER)
} xp_http_names __attribute__((visibility("hidden")));

bool xp_http_reading_init(void);

/* These three return a new reference, or NULL. */
PyObject *xp_stored(PyObject *object, PyObject *name);
PyObject *xp_keyed(PyObject *dict, PyObject *key);
/* Returns a variable of the running function. The collector must be paused. */
PyObject *xp_variable(PyObject *name);

/* Says whether the running function's name starts with this text. The collector must be paused. */
bool xp_is_running(const char *start);
bool xp_is_text(const PyObject *object, const char *text);
bool xp_is_true(PyObject *object);
/* Returns an int that is an HTTP status, or else 0. */
uint16_t xp_status_in(PyObject *number);
/* Returns the descriptor of the connection that an object is or holds, or else -1. */
int xp_descriptor_in(PyObject *holder);

#endif
