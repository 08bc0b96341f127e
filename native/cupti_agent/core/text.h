/* SPDX-License-Identifier: Apache-2.0 */
/* Reads a target's string, narrow or wide, as UTF-8 of at most XP_LONGEST_TEXT bytes. */
#ifndef XPROBE_AGENT_TEXT_H
#define XPROBE_AGENT_TEXT_H

#include <wchar.h>

#include "core/common.h"

struct xp_text {
    const void *chars;
    uint32_t bytes;
    bool is_wide;
    bool is_cut;
};

/* These two measure a string without copying it. NULL counts as the empty string. */
struct xp_text xp_text_narrow(const char *chars);
struct xp_text xp_text_wide(const wchar_t *chars);
void xp_text_copy(char *out, struct xp_text text);

#endif
