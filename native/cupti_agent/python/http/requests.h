/* SPDX-License-Identifier: Apache-2.0 */
/* Keeps the HTTP requests that are under way, and writes their spans. A request goes by the address
 * of some object that lives as long as it does. Everything here needs the GIL. */
#ifndef XPROBE_AGENT_PYTHON_HTTP_REQUESTS_H
#define XPROBE_AGENT_PYTHON_HTTP_REQUESTS_H

#include "python/api.h"

/* Describes a request whose handler is about to start. Any of the objects may be NULL. */
struct xp_new_request {
    PyObject *method;
    PyObject *path;       /* as the client sent it, in a str or in bytes */
    PyObject *connection; /* anything that xp_descriptor_in takes */
};

void xp_request_begin(const void *object, struct xp_new_request request);
/* Returns the request that is under way for an object, or NULL. Its status may be changed. */
struct xp_http_request *xp_request_find(const void *object);
/* Ends the object's request, if one is under way. */
void xp_request_end(const void *object);

#endif
