/* SPDX-License-Identifier: Apache-2.0 */
#include "python/values/encoding.h"

#include <stdlib.h>

#include "core/hash.h"
#include "python/values/arrays.h"
#include "python/values/attributes.h"
#include "python/values/items.h"

enum {
    LONGEST_TYPE_NAME = 100,
    /* The digits of such an int fit in a string, and take microseconds to work out. */
    MOST_INT_BITS = 2048,
    /* A set that has been emptied keeps its table, however large that was. This is for all the
     * sets of one value. */
    MOST_SET_SLOTS = 32 * XP_MOST_ITEMS,
    /* This is room for any item but a list, and for cutting and closing the lists around it. */
    RESERVE = XP_LONGEST_STRING + 64,
};

struct encoder {
    char *out;
    const char *full; /* a list takes no item that would start after this */
    int items, depth, set_slots;
    bool is_key;
    enum xp_why why;
};

static void encode(struct encoder *encoder, PyObject *object);

static inline void put_tag(struct encoder *encoder, enum xp_item_tag tag) {
    *encoder->out++ = (char)tag;
}

static inline void put_word(struct encoder *encoder, enum xp_item_tag tag, const void *word) {
    put_tag(encoder, tag);
    encoder->out = mempcpy(encoder->out, word, sizeof(uint64_t));
}

/* Starts a text, and returns where its bytes go. */
static inline char *begin_text(const struct encoder *encoder) {
    return encoder->out + 1 + sizeof(uint16_t);
}

static inline void end_text(struct encoder *encoder, char *end, enum xp_item_tag tag) {
    uint16_t bytes = (uint16_t)(end - begin_text(encoder));
    put_tag(encoder, tag);
    memcpy(encoder->out, &bytes, sizeof(bytes));
    encoder->out = end;
}

/* Ends a text that was cut. In a key it gets a hash of the whole, so that it can still pair. */
static void end_cut_text(struct encoder *encoder, char *end, const void *whole, size_t bytes) {
    bool is_hashed = encoder->is_key && bytes <= XP_LONGEST_HASHED;
    end_text(encoder, end, is_hashed ? XP_ITEM_HASHED_TEXT : XP_ITEM_CUT_TEXT);
    if (is_hashed)
        encoder->out = mempcpy(end, &(uint64_t){xp_hash(whole, (uint32_t)bytes)}, sizeof(uint64_t));
    encoder->why = XP_WHY_CUT;
}

static inline void put_text(struct encoder *encoder, const char *chars, size_t bytes) {
    size_t kept = bytes < XP_LONGEST_STRING ? bytes : XP_LONGEST_STRING;
    char *end = mempcpy(begin_text(encoder), chars, xp_any_size(kept));
    if (XP_LIKELY(kept == bytes))
        end_text(encoder, end, XP_ITEM_TEXT);
    else
        end_cut_text(encoder, end, chars, bytes);
}

/* Writes the stand-in for an object that cannot be written. */
static void put_nothing(struct encoder *encoder, enum xp_why why) {
    put_tag(encoder, encoder->depth ? XP_ITEM_CUT : XP_ITEM_NULL);
    encoder->why = encoder->depth ? XP_WHY_CUT : why;
}

/* Writes a str as UTF-8. A lone surrogate gets three bytes too, which xprobe shows as escapes. */
static void encode_str(struct encoder *encoder, PyObject *str) {
    static const unsigned char leads[] = {0, 0, 0xc0, 0xe0, 0xf0};
    const struct xp_characters characters = xp_characters_of(str);
    const ssize_t length = xp_size_of(str);
    if (XP_LIKELY(characters.is_ascii))
        return put_text(encoder, characters.start, (size_t)length);
    if (!characters.width)
        return put_nothing(encoder, XP_WHY_NOT_STORED);
    char *out = begin_text(encoder), *end = out + XP_LONGEST_STRING;
    for (ssize_t index = 0; index < length; index++) {
        uint32_t point = xp_character_at(characters, index);
        int bytes = 1 + (point >= 0x80) + (point >= 0x800) + (point >= 0x10000);
        if (bytes > end - out)
            return end_cut_text(encoder, out, characters.start, (size_t)length * characters.width);
        for (int at = bytes - 1; at > 0; at--, point >>= 6)
            out[at] = (char)(0x80 | (point & 0x3f));
        out[0] = (char)(leads[bytes] | point);
        out += bytes;
    }
    end_text(encoder, out, XP_ITEM_TEXT);
}

/* Writes the decimal digits of an int that has this many bits. */
static void put_digits(struct encoder *encoder, const PyObject *number, size_t bits,
                       bool is_negative) {
    /* CPython stores an int as words of 30 bits, with the lowest first. */
    enum { WORDS = 24, WORD_BITS = 30, GROUP_DIGITS = 9, GROUP = 1000000000 };
    uint32_t words[MOST_INT_BITS / WORD_BITS + 1];
    char digits[MOST_INT_BITS / 3], *end = digits + sizeof(digits), *start = end;
    size_t count = (bits + WORD_BITS - 1) / WORD_BITS;
    memcpy(words, (const char *)number + WORDS, count * sizeof(words[0]));
    while (count) {
        uint64_t rest = 0;
        for (size_t index = count; index-- > 0; rest %= GROUP) {
            rest = rest << WORD_BITS | words[index];
            words[index] = (uint32_t)(rest / GROUP);
        }
        while (count && !words[count - 1])
            count--;
        for (int digit = 0; count ? digit < GROUP_DIGITS : rest > 0; digit++, rest /= 10)
            *--start = (char)('0' + rest % 10);
    }
    if (is_negative)
        *--start = '-';
    put_text(encoder, start, (size_t)(end - start));
}

/* Writes an int. One that does not fit in 64 bits is written as the text of its digits. */
static void encode_int(struct encoder *encoder, PyObject *number) {
    int overflow;
    long long value = xp_py.PyLong_AsLongLongAndOverflow(number, &overflow);
    if (number->type == xp_py.PyBool_Type)
        return put_tag(encoder, value ? XP_ITEM_TRUE : XP_ITEM_FALSE);
    if (XP_LIKELY(!overflow))
        return put_word(encoder, XP_ITEM_SIGNED, &value);
    size_t bits = xp_py._PyLong_NumBits(number);
    if (overflow > 0 && bits == 64)
        return put_word(encoder, XP_ITEM_UNSIGNED,
                        &(uint64_t){xp_py.PyLong_AsUnsignedLongLongMask(number)});
    if (bits > MOST_INT_BITS)
        return put_nothing(encoder, XP_WHY_TOO_LARGE);
    put_digits(encoder, number, bits, overflow < 0);
}

static void begin_list(struct encoder *encoder) {
    put_tag(encoder, XP_ITEM_LIST);
    encoder->depth++;
}

static void end_list(struct encoder *encoder, bool is_cut) {
    if (is_cut) {
        put_tag(encoder, XP_ITEM_CUT);
        encoder->why = XP_WHY_CUT;
    }
    put_tag(encoder, XP_ITEM_END);
    encoder->depth--;
}

/* Counts another item of a list, and says whether the limits allow it. */
static bool takes_item(struct encoder *encoder) {
    return encoder->depth < XP_DEEPEST_LIST && encoder->out <= encoder->full &&
           encoder->items++ < XP_MOST_ITEMS;
}

static void encode_sequence(struct encoder *encoder, PyObject *sequence,
                            const struct xp_sequence_slots *slots) {
    ssize_t index = 0, length = slots->length(sequence);
    bool is_deque = !xp_has_flag(sequence, XP_TYPE_IS_LIST | XP_TYPE_IS_TUPLE);
    begin_list(encoder);
    for (; index < length && takes_item(encoder); index++) {
        if (is_deque) {
            XP_OWNED item = slots->item(sequence, index);
            encode(encoder, item);
        } else {
            encode(encoder, xp_items_of(sequence)[index]);
        }
    }
    end_list(encoder, index < length);
}

struct set_entry {
    PyObject *key;
    ssize_t hash; /* -1 if the key has been removed */
};

struct set {
    PyObject head;
    ssize_t filled, used, mask;
    const struct set_entry *table;
};

/* Compares as much of two strs as can be recorded. */
static int compare_starts(const PyObject *left, const PyObject *right) {
    const struct xp_characters ours = xp_characters_of(left), theirs = xp_characters_of(right);
    for (ssize_t index = 0; index < XP_LONGEST_STRING; index++) {
        int one = index < xp_size_of(left) ? (int)xp_character_at(ours, index) : -1;
        int other = index < xp_size_of(right) ? (int)xp_character_at(theirs, index) : -1;
        if (one != other || one < 0)
            return one - other;
    }
    return 0;
}

/* Returns the flag of a str or of an int that can be recorded, or else 0. */
static unsigned long kind_of(PyObject *item) {
    unsigned long kind = xp_type_of(item)->flags & (XP_TYPE_IS_STR | XP_TYPE_IS_INT);
    return kind == XP_TYPE_IS_INT && xp_py._PyLong_NumBits(item) > MOST_INT_BITS ? 0 : kind;
}

/* Orders the items of a set: strs first, then ints, and then the others by their hashes. */
static int by_order(const void *one, const void *other) {
    const struct set_entry *left = one, *right = other;
    unsigned long kind = kind_of(left->key), other_kind = kind_of(right->key);
    if (kind != other_kind)
        return kind > other_kind ? -1 : 1;
    int order = kind == XP_TYPE_IS_STR ? compare_starts(left->key, right->key) : 0;
    if (order)
        return order;
    if (kind == XP_TYPE_IS_INT)
        return xp_compare_ints(left->key, XP_LESS, right->key) ? -1 : 1;
    return (left->hash > right->hash) - (left->hash < right->hash);
}

/* Writes a set in order, since equal sets can have their items in different places. */
static void encode_set(struct encoder *encoder, const struct set *set) {
    /* These are too big for a thread's stack. The GIL guards them. */
    static struct set_entry entries_by_depth[XP_DEEPEST_LIST][XP_MOST_ITEMS];
    struct set_entry *entries = entries_by_depth[encoder->depth];
    ssize_t count = 0, index = 0;
    /* Only the items that may still be written are sorted, so a list of sets takes no longer. */
    ssize_t room = encoder->depth + 1 < XP_DEEPEST_LIST ? XP_MOST_ITEMS - encoder->items : 0;
    ssize_t most = set->used < room ? set->used : room;
    for (ssize_t at = 0; count < most && at <= set->mask && encoder->set_slots++ < MOST_SET_SLOTS;
         at++)
        if (set->table[at].key && set->table[at].hash != -1)
            entries[count++] = set->table[at];
    XP_KEEP_ERRNO;
    qsort(entries, (size_t)count, sizeof(*entries), by_order);
    begin_list(encoder);
    for (; index < count && takes_item(encoder); index++)
        encode(encoder, entries[index].key);
    end_list(encoder, index < set->used);
}

static char *put_type_name(char *out, const PyObject *object) {
    const char *name = xp_short_name(object->type);
    return mempcpy(out, name, strnlen(name, LONGEST_TYPE_NAME));
}

/* Writes a member of an enumeration as `Colour.RED`. Returns false for any other object. */
static bool encode_enum(struct encoder *encoder, PyObject *object) {
    XP_OWNED name =
        xp_enum_base(object) ? xp_object_in(xp_attribute(object, xp_known_names._name_)) : NULL;
    const char *chars = name && xp_has_flag(name, XP_TYPE_IS_STR) ? xp_ascii_of(name) : NULL;
    if (!chars || xp_size_of(name) >= XP_LONGEST_STRING - LONGEST_TYPE_NAME)
        return false;
    char *out = put_type_name(begin_text(encoder), object);
    *out++ = '.';
    end_text(encoder, mempcpy(out, chars, (size_t)xp_size_of(name)), XP_ITEM_TEXT);
    return true;
}

static void encode_identity(struct encoder *encoder, const PyObject *object) {
    put_word(encoder, XP_ITEM_OBJECT, &object);
    end_text(encoder, put_type_name(begin_text(encoder), object), XP_ITEM_TEXT);
    if (!encoder->depth)
        encoder->why = XP_WHY_OBJECT;
}

/* Writes anything but an int or a str. */
static void encode_other(struct encoder *encoder, PyObject *object) {
    const struct xp_type *sequence = xp_sequence_base(object);
    if (sequence)
        return encode_sequence(encoder, object, sequence->as_sequence);
    if (xp_has_flag(object, XP_TYPE_IS_BYTES))
        return put_text(encoder, xp_py.PyBytes_AsString(object), (size_t)xp_size_of(object));
    if (xp_is_instance(object, xp_py.PyFloat_Type))
        return put_word(encoder, XP_ITEM_REAL, object + 1);
    if (xp_is_instance(object, xp_py.PyByteArray_Type))
        return put_text(encoder, xp_py.PyByteArray_AsString(object), (size_t)xp_size_of(object));
    if (xp_is_instance(object, xp_py.PySet_Type) || xp_is_instance(object, xp_py.PyFrozenSet_Type))
        return encode_set(encoder, (const struct set *)object);
    XP_OWNED scalar = xp_array_scalar(object);
    if (scalar)
        encode(encoder, scalar);
    else if (!encode_enum(encoder, object))
        encode_identity(encoder, object);
}

static void encode(struct encoder *encoder, PyObject *object) {
    if (!object || object == xp_py._Py_NoneStruct)
        put_tag(encoder, XP_ITEM_NULL);
    else if (xp_has_flag(object, XP_TYPE_IS_INT))
        encode_int(encoder, object);
    else if (xp_has_flag(object, XP_TYPE_IS_STR))
        encode_str(encoder, object);
    else
        encode_other(encoder, object);
}

char *xp_encode(char *out, struct xp_found found, bool is_key, enum xp_why *why) {
    struct encoder encoder = {
        .out = out, .full = out + XP_LONGEST_VALUE - RESERVE, .is_key = is_key};
    if (!found.is_shape) {
        encode(&encoder, found.object);
    } else {
        int index = 0;
        begin_list(&encoder);
        for (; index < found.dimensions && takes_item(&encoder); index++)
            put_word(&encoder, XP_ITEM_SIGNED, &found.sizes[index]);
        end_list(&encoder, index < found.dimensions);
    }
    *why = found.why ? found.why : encoder.why;
    return encoder.out;
}
