/* SPDX-License-Identifier: Apache-2.0 */
/* Lists the signs by which each web server shows that a request begins, has a status, or ends.
 *
 * A sign is that the server reads a certain attribute of an object of a certain class. To follow
 * another server, add its class to signs.c, and test it in tests/python/test_http_requests.py. */
#ifndef XPROBE_AGENT_PYTHON_HTTP_SIGNS_H
#define XPROBE_AGENT_PYTHON_HTTP_SIGNS_H

#include "python/api.h"

struct xp_sign {
    const char *attribute; /* NULL after the last */
    /* It runs just before the attribute is read, with the collector paused. */
    void (*action)(PyObject *self);
};

struct xp_watched_class {
    const char *module, *name;
    const struct xp_sign *signs;
};

enum { XP_WATCHED_CLASSES = 8 };
extern const struct xp_watched_class xp_watched_classes[XP_WATCHED_CLASSES]
    __attribute__((visibility("hidden")));

#endif
