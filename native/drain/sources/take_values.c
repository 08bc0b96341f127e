/* SPDX-License-Identifier: Apache-2.0 */
#include "take_values.h"

#include "core/common.h"
#include "../json.h"

#define CUT "…"

/* No byte of an item makes more JSON than one of a string can, even with a comma after it. */
_Static_assert((int)XP_LONGEST_VALUE <= XP_LONGEST_HOLE_TEXT, "a value fits in a hole");
/* Rings are read one at a time, so they can share this. */
static char json[(XP_LONGEST_VALUES + 1) * JSON_BYTES_PER_CHAR_MAX];

/* Holds the part of a value that is still to be read. Each byte is read once, since the target may
 * be changing it. */
struct input {
    const char *next, *end;
};

static inline bool take_bytes(struct input *input, void *out, size_t size) {
    if ((size_t)(input->end - input->next) < size)
        return false;
    memcpy(out, input->next, size);
    __asm__ volatile("" ::: "memory"); /* The checks must read the copy, and not the ring. */
    input->next += size;
    return true;
}

/* Writes a text's characters, without quotes. It may hold NULs, at which json_string stops. */
static char *write_characters(char *out, struct input *input) {
    unsigned char text[XP_LONGEST_STRING];
    uint16_t size;
    if (!take_bytes(input, &size, sizeof(size)) || size > sizeof(text) ||
        !take_bytes(input, text, xp_any_size(size)))
        return NULL;
    for (size_t at = 0;; at++) {
        size_t length = strnlen((const char *)text + at, size - at);
        /* The opening quote goes over the byte before, and the closing one is left off. */
        char before = out[-1], *start = out - 1;
        out = json_string(start, text + at, length) - 1;
        *start = before;
        if ((at += length) == size)
            return out;
        out = PUT(out, "\\u0000");
    }
}

static char *write_hexadecimal(char *out, uint64_t number) {
    for (int shift = (63 - __builtin_clzll(number | 1)) / 4 * 4; shift >= 0; shift -= 4)
        *out++ = "0123456789abcdef"[number >> shift & 15];
    return out;
}

/* Writes an object's identity as Python would, as in `<Request at 0x7f3a2c1d5e80>`. */
static char *write_object(char *out, struct input *input) {
    uint64_t address;
    uint8_t tag;
    if (!take_bytes(input, &address, sizeof(address)) || !take_bytes(input, &tag, sizeof(tag)) ||
        tag != XP_ITEM_TEXT || !(out = write_characters(PUT(out, "\"<"), input)))
        return NULL;
    return PUT(write_hexadecimal(PUT(out, " at 0x"), address), ">\"");
}

static char *write_text(char *out, struct input *input, uint8_t tag) {
    uint64_t hash;
    if (!(out = write_characters(PUT(out, "\""), input)))
        return NULL;
    if (tag != XP_ITEM_TEXT)
        out = PUT(out, CUT);
    if (tag == XP_ITEM_HASHED_TEXT) {
        if (!take_bytes(input, &hash, sizeof(hash)))
            return NULL;
        out = write_hexadecimal(PUT(out, "#"), hash);
    }
    return PUT(out, "\"");
}

static char *write_number(char *out, struct input *input, uint8_t tag) {
    union {
        uint64_t whole;
        double real;
    } number;
    if (!take_bytes(input, &number, sizeof(number)))
        return NULL;
    if (tag == XP_ITEM_REAL)
        return json_real(out, number.real, false);
    return tag == XP_ITEM_SIGNED ? json_signed(out, (int64_t)number.whole)
                                 : json_unsigned(out, number.whole);
}

static char *write_item(char *out, struct input *input, uint8_t tag, int depth);

static char *write_list(char *out, struct input *input, int depth) {
    const char *first = out = PUT(out, "[");
    for (uint8_t tag; out && take_bytes(input, &tag, sizeof(tag));) {
        if (tag == XP_ITEM_END)
            return PUT(out, "]");
        out = write_item(out == first ? out : PUT(out, ","), input, tag, depth);
    }
    return NULL;
}

/* Writes the item whose tag has just been read. Returns NULL if it makes no sense. */
static char *write_item(char *out, struct input *input, uint8_t tag, int depth) {
    switch (tag) {
    case XP_ITEM_NULL:
        return PUT(out, "null");
    case XP_ITEM_FALSE:
        return PUT(out, "false");
    case XP_ITEM_TRUE:
        return PUT(out, "true");
    case XP_ITEM_SIGNED:
    case XP_ITEM_UNSIGNED:
    case XP_ITEM_REAL:
        return write_number(out, input, tag);
    case XP_ITEM_TEXT:
    case XP_ITEM_CUT_TEXT:
    case XP_ITEM_HASHED_TEXT:
        return write_text(out, input, tag);
    case XP_ITEM_OBJECT:
        return write_object(out, input);
    case XP_ITEM_LIST:
        return depth < XP_DEEPEST_LIST ? write_list(out, input, depth + 1) : NULL;
    case XP_ITEM_CUT:
        return PUT(out, "\"" CUT "\"");
    default:
        return NULL;
    }
}

uint8_t take_values(struct xp_agent_drain *drain, struct xp_chars bytes,
                    struct xp_chars texts[XP_MOST_VALUES]) {
    struct input input = {bytes.start, bytes.start + bytes.size};
    uint8_t mask = 0, whys[XP_MOST_VALUES], tag;
    for (char *out = json, *end; input.next < input.end; out = end) {
        struct xp_value_head head;
        const char *first = input.next + sizeof(head);
        if (!take_bytes(&input, &head, sizeof(head)) || head.index >= XP_MOST_VALUES ||
            head.index >= drain->options.value_count || mask >> head.index || head.why >= XP_WHYS ||
            !take_bytes(&input, &tag, sizeof(tag)) || !(end = write_item(out, &input, tag, 0)) ||
            input.next - first > XP_LONGEST_VALUE) {
            drain->chunks.damaged++;
            return 0;
        }
        texts[head.index] = (struct xp_chars){out, (uint32_t)(end - out)};
        whys[head.index] = head.why;
        mask |= 1 << head.index;
    }
    for (unsigned rest = mask; rest; rest &= rest - 1) {
        int index = __builtin_ctz(rest);
        drain->shortfalls[index][whys[index]]++;
    }
    return mask;
}
