/* SPDX-License-Identifier: Apache-2.0 */
/* Remembers what a program declares once and every recording needs: names of threads and
 * resources. */
#ifndef XPROBE_AGENT_DECLARATIONS_H
#define XPROBE_AGENT_DECLARATIONS_H

#include "core/ring.h"

struct xp_declaration {
    uint16_t type; /* an xp_entry_type */
    uint32_t domain;
    uint32_t name;
    uint32_t id_type;
    uint64_t id;
};

/* Remembers a declaration, and writes it if the agent is armed. Returns a number for xp_retract, or
 * 0. */
uint32_t xp_declare(struct xp_declaration declaration);
/* Forgets a resource that has been destroyed. */
void xp_retract(uint32_t number);
/* Notes that the program has used NVTX while the agent was not keeping its names. */
void xp_declare_lateness(void);
/* Writes all that is remembered into a new recording. */
void xp_declarations_replay(const struct xp_recording *recording);

#endif
