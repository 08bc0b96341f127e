/* SPDX-License-Identifier: Apache-2.0 */
#include "json.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int count_digits(uint64_t value) {
    int digits = 1;
    for (; value >= 10000; value /= 10000)
        digits += 4;
    return digits + (value >= 10) + (value >= 100) + (value >= 1000);
}

char *json_unsigned(char *out, uint64_t value) {
    char *end = out + count_digits(value);
    char *at = end;
    for (; value >= 100; value /= 100) {
        unsigned pair = value % 100;
        *--at = (char)('0' + pair % 10);
        *--at = (char)('0' + pair / 10);
    }
    *--at = (char)('0' + value % 10);
    if (value >= 10)
        *--at = (char)('0' + value / 10);
    return end;
}

char *json_signed(char *out, int64_t value) {
    if (value >= 0)
        return json_unsigned(out, (uint64_t)value);
    *out = '-';
    return json_unsigned(out + 1, -(uint64_t)value);
}

char *json_real(char *out, double value, bool is_single) {
    if (!isfinite(value))
        return stpcpy(out, isnan(value) ? "\"nan\"" : value > 0 ? "\"inf\"" : "\"-inf\"");
    for (int digits = is_single ? 6 : 15; digits <= 17; digits++) {
        sprintf(out, "%.*g", digits, value);
        if ((is_single ? strtof(out, NULL) : strtod(out, NULL)) == value)
            break;
    }
    return stpcpy(out + strlen(out), strpbrk(out, ".e") ? "" : ".0");
}

/* Copies the multi-byte character that `lead` starts, and returns its length: 0 if it is not valid
 * UTF-8. */
static size_t copy_utf8(char *out, unsigned char lead, const volatile unsigned char *chars,
                        size_t size) {
    static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
    size_t length = lead >= 0xf8 ? 0 : lead >= 0xf0 ? 4 : lead >= 0xe0 ? 3 : lead >= 0xc0 ? 2 : 0;
    if (length == 0 || length > size)
        return 0;
    uint32_t point = lead & (0x7fu >> length);
    out[0] = (char)lead;
    for (size_t index = 1; index < length; index++) {
        unsigned char byte = chars[index];
        if ((byte & 0xc0) != 0x80)
            return 0;
        out[index] = (char)byte;
        point = point << 6 | (byte & 0x3f);
    }
    int is_surrogate = point >= 0xd800 && point <= 0xdfff;
    return point >= smallest[length] && point <= 0x10ffff && !is_surrogate ? length : 0;
}

static char *escape(char *out, const char *prefix, unsigned char byte) {
    out = stpcpy(out, prefix);
    *out++ = "0123456789abcdef"[byte >> 4];
    *out++ = "0123456789abcdef"[byte & 15];
    return out;
}

char *json_string(char *out, const volatile unsigned char *chars, size_t size) {
    *out++ = '"';
    unsigned char byte;
    for (size_t at = 0, length; at < size && (byte = chars[at]); at += length ? length : 1) {
        length = byte < 0x80 ? 0 : copy_utf8(out, byte, chars + at, size - at);
        if (length) {
            out += length;
        } else if (byte >= 0x80) {
            out = escape(out, "\\\\x", byte);
        } else if (byte < 0x20) {
            out = escape(out, "\\u00", byte);
        } else {
            if (byte == '"' || byte == '\\')
                *out++ = '\\';
            *out++ = (char)byte;
        }
    }
    *out++ = '"';
    return out;
}
