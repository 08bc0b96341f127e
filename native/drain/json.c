/* SPDX-License-Identifier: Apache-2.0 */
#include "json.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char DIGIT_PAIRS[] = "00010203040506070809101112131415161718192021222324"
                                  "25262728293031323334353637383940414243444546474849"
                                  "50515253545556575859606162636465666768697071727374"
                                  "75767778798081828384858687888990919293949596979899";

/* Writes a number below 10,000 as exactly four digits. */
static inline char *write_four_digits(char *out, uint32_t value) {
    memcpy(out, &DIGIT_PAIRS[2 * (value / 100)], 2);
    memcpy(out + 2, &DIGIT_PAIRS[2 * (value % 100)], 2);
    return out + 4;
}

/* Writes a number below 10,000 without leading zeros. */
static inline char *write_below_1e4(char *out, uint32_t value) {
    if (value >= 1000)
        return write_four_digits(out, value);
    if (value < 10) {
        *out = (char)('0' + value);
        return out + 1;
    }
    if (value >= 100)
        *out++ = (char)('0' + value / 100);
    memcpy(out, &DIGIT_PAIRS[2 * (value % 100)], 2);
    return out + 2;
}

/* Writes a number below 100,000,000 without leading zeros. */
static inline char *write_below_1e8(char *out, uint32_t value) {
    if (value < 10000)
        return write_below_1e4(out, value);
    return write_four_digits(write_below_1e4(out, value / 10000), value % 10000);
}

/* Writes a number in decimal. Most of the drain's time goes here. Groups of digits do not wait for
 * each other's divisions, as the rounds of a loop would. */
char *json_unsigned(char *out, uint64_t value) {
    enum { EIGHT_DIGITS = 100000000 };
    if (value < EIGHT_DIGITS)
        return write_below_1e8(out, (uint32_t)value);
    uint64_t high = value / EIGHT_DIGITS;
    uint32_t low = (uint32_t)(value % EIGHT_DIGITS);
    out = high < EIGHT_DIGITS ? write_below_1e8(out, (uint32_t)high) : json_unsigned(out, high);
    return write_four_digits(write_four_digits(out, low / 10000), low % 10000);
}

char *json_signed(char *out, int64_t value) {
    if (value >= 0)
        return json_unsigned(out, (uint64_t)value);
    *out = '-';
    return json_unsigned(out + 1, -(uint64_t)value);
}

char *json_real(char *out, double value, bool is_single) {
    if (isnan(value))
        return PUT(out, "\"nan\"");
    if (isinf(value))
        return stpcpy(out, value > 0 ? "\"inf\"" : "\"-inf\"");
    for (int digits = is_single ? 6 : 15; digits <= 17; digits++) {
        sprintf(out, "%.*g", digits, value);
        if ((is_single ? strtof(out, NULL) : strtod(out, NULL)) == value)
            break;
    }
    return stpcpy(out + strlen(out), strpbrk(out, ".e") ? "" : ".0");
}

/* Returns the length of the multi-byte character that a byte starts, or 0 if it starts none. */
static size_t utf8_length(unsigned char lead) {
    return lead >= 0xf8 ? 0 : lead >= 0xf0 ? 4 : lead >= 0xe0 ? 3 : lead >= 0xc0 ? 2 : 0;
}

/* Copies the multi-byte character that `lead` starts, and returns its length: 0 if it is not valid
 * UTF-8. */
static size_t copy_utf8(char *out, unsigned char lead, const volatile unsigned char *chars,
                        size_t size) {
    static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
    size_t length = utf8_length(lead);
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

/* Writes a prefix, and then a byte as two hexadecimal digits. */
static char *escape(char *out, const char *prefix, unsigned char byte) {
    out = stpcpy(out, prefix);
    *out++ = "0123456789abcdef"[byte >> 4];
    *out++ = "0123456789abcdef"[byte & 15];
    return out;
}

/* Says whether all eight bytes of a word are ASCII that JSON takes as it is. Subtracting from every
 * byte at once sets the top bit of one that is below a space, or that `^` has made zero. */
static bool needs_no_escape(uint64_t word) {
    const uint64_t ones = UINT64_C(0x0101010101010101);
    uint64_t controls = word - ' ' * ones;
    uint64_t quotes = (word ^ '"' * ones) - ones, backslashes = (word ^ '\\' * ones) - ones;
    return !((word | controls | quotes | backslashes) & 0x80 * ones);
}

/* Copies the plain start of a string, eight bytes at a time, and returns how many it copied. Each
 * byte is read once, because the target may be changing it. */
static size_t copy_plain_words(char *out, const volatile unsigned char *chars, size_t size) {
    typedef uint64_t unaligned_word __attribute__((aligned(1), may_alias));
    size_t at = 0;
    for (; size - at >= sizeof(uint64_t); at += sizeof(uint64_t)) {
        uint64_t word = *(const volatile unaligned_word *)(chars + at);
        if (!needs_no_escape(word))
            break;
        memcpy(out + at, &word, sizeof(word));
    }
    return at;
}

/* Writes what goes between the quotes of a string. */
static inline char *write_chars(char *out, const volatile unsigned char *chars, size_t size,
                                bool ends_at_nul) {
    size_t plain = copy_plain_words(out, chars, size);
    out += plain;
    for (size_t at = plain, length; at < size; at += length ? length : 1) {
        unsigned char byte = chars[at];
        if (!byte && ends_at_nul)
            break;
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
    return out;
}

char *json_string(char *out, const volatile unsigned char *chars, size_t size) {
    *out = '"';
    out = write_chars(out + 1, chars, size, true);
    return PUT(out, "\"");
}

/* Returns the size of a text without its last character, if that lacks some of its bytes. */
static size_t without_split_character(const unsigned char *chars, size_t size) {
    for (size_t present = 1; present < 4 && present <= size; present++) {
        unsigned char byte = chars[size - present];
        if ((byte & 0xc0) != 0x80)
            return utf8_length(byte) > present ? size - present : size;
    }
    return size;
}

char *json_bytes(char *out, const unsigned char *chars, size_t size, bool is_cut) {
    *out = '"';
    out = write_chars(out + 1, chars, is_cut ? without_split_character(chars, size) : size, false);
    return is_cut ? PUT(out, "…\"") : PUT(out, "\"");
}
