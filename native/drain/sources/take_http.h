/* SPDX-License-Identifier: Apache-2.0 */
/* Turns the entries of HTTP requests into events that begin at each request's arrival. */
#ifndef XPROBE_TAKE_HTTP_H
#define XPROBE_TAKE_HTTP_H

#include "../agent_state.h"

void take_http(struct xp_agent_drain *drain, const struct item *item);

#endif
