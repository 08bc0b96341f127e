/* SPDX-License-Identifier: Apache-2.0 */
#include "core/text.h"

#include <string.h>

struct xp_text xp_text_narrow(const char *chars) {
    size_t bytes = chars ? strnlen(chars, XP_LONGEST_TEXT + 1) : 0;
    bool is_cut = bytes > XP_LONGEST_TEXT;
    if (is_cut) {
        bytes = XP_LONGEST_TEXT;
        for (int back = 0; back < 3 && (chars[bytes] & 0xc0) == 0x80; back++)
            bytes--;
    }
    return (struct xp_text){chars ? chars : "", (uint32_t)bytes, false, is_cut};
}

static uint32_t code_point(wchar_t wide) {
    uint32_t point = (uint32_t)wide;
    return point > 0x10ffff || (point >= 0xd800 && point <= 0xdfff) ? 0xfffd : point;
}

static uint32_t encoded_bytes(uint32_t point) {
    return 1 + (point >= 0x80) + (point >= 0x800) + (point >= 0x10000);
}

struct xp_text xp_text_wide(const wchar_t *chars) {
    struct xp_text text = {.chars = chars, .is_wide = true};
    for (; chars && *chars && !text.is_cut; chars++) {
        uint32_t bytes = encoded_bytes(code_point(*chars));
        text.is_cut = text.bytes + bytes > XP_LONGEST_TEXT;
        text.bytes += text.is_cut ? 0 : bytes;
    }
    return text;
}

void xp_text_copy(char *out, struct xp_text text) {
    static const unsigned char leads[] = {0, 0, 0xc0, 0xe0, 0xf0};
    if (!text.is_wide) {
        memcpy(out, text.chars, text.bytes);
        return;
    }
    const wchar_t *chars = text.chars;
    for (uint32_t at = 0, bytes; at < text.bytes; at += bytes) {
        uint32_t point = code_point(*chars++);
        bytes = encoded_bytes(point);
        if (bytes > text.bytes - at) /* Another thread has changed the string. */
            return;
        for (uint32_t index = bytes - 1; index > 0; index--, point >>= 6)
            out[at + index] = (char)(0x80 | (point & 0x3f));
        out[at] = (char)(leads[bytes] | point);
    }
}
