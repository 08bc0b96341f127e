/* SPDX-License-Identifier: Apache-2.0 */
#include "fields.h"

#include <string.h>

enum { MOST_DIGITS = 30 };

/* Describes the search of one line. The functions that take `at` return how far they have read. */
struct search {
    const struct xp_path_step *steps;
    const char *end;
    struct text *fields;
    struct buffer *scratch;
};

static struct text between(const char *start, const char *end) {
    return (struct text){start, (uint32_t)(end - start)};
}

/* Skips white space and the signs that stand between values. */
static const char *skip_separators(const char *at, const char *end) {
    while (at < end && (*at == ',' || *at == ':' || (unsigned char)*at <= ' '))
        at++;
    return at;
}

/* Sets the top bit of the first byte of a word that is a sign, and perhaps those of later bytes. */
static inline uint64_t bytes_equal_to(uint64_t word, char sign) {
    const uint64_t ones = 0x0101010101010101;
    word ^= ones * (unsigned char)sign;
    return (word - ones) & ~word & ones << 7;
}

/* Finds the first of two signs, eight bytes at a time. Both architectures are little-endian. */
static inline const char *find_either(const char *at, const char *end, char one, char other) {
    for (uint64_t word; end - at >= 8; at += 8) {
        memcpy(&word, at, 8);
        uint64_t found = bytes_equal_to(word, one) | bytes_equal_to(word, other);
        if (found)
            return at + __builtin_ctzll(found) / 8;
    }
    while (at < end && *at != one && *at != other)
        at++;
    return at;
}

static inline const char *skip_string(const char *at, const char *end) {
    at = find_either(at + 1, end, '"', '\\');
    while (end - at > 1 && *at == '\\')
        at = find_either(at + 2, end, '"', '\\');
    return at < end ? at + 1 : end;
}

static bool is_closing(char sign) {
    return sign == '}' || sign == ']';
}

/* Skips one value, and at least one byte. */
static const char *skip_value(const char *at, const char *end) {
    if (*at == '"')
        return skip_string(at, end);
    if (*at != '{' && *at != '[') {
        do
            at++;
        while (at < end && *at != ',' && !is_closing(*at) && (unsigned char)*at > ' ');
        return at;
    }
    size_t depth = 0;
    do {
        if (*at == '"') {
            at = skip_string(at, end);
            continue;
        }
        if (*at == '{' || *at == '[')
            depth++;
        else if (is_closing(*at))
            depth--;
        at++;
    } while (at < end && depth);
    return at;
}

bool take_item(struct text *rest, struct text *item) {
    if (!rest->size)
        return false;
    /* What is left starts with the opening bracket, or with whatever follows an item. */
    const char *end = rest->start + rest->size;
    const char *at = skip_separators(rest->start + !is_closing(*rest->start), end);
    if (at == end || is_closing(*at))
        return false;
    *item = between(at, skip_value(at, end));
    *rest = between(at + item->size, end);
    return true;
}

static const char *search_value(const struct search *search, const struct xp_path_step *step,
                                const char *at);

/* Returns the child of a step that has a key, which is given as a JSON string, or else NULL. */
static const struct xp_path_step *child_for(const struct search *search,
                                            const struct xp_path_step *step, struct text string) {
    if (!is_string(string))
        return NULL;
    struct text key = {string.start + 1, string.size - 2};
    /* The keys of the line itself have no escapes, and are most of the work. */
    if (step != search->steps && memchr(key.start, '\\', key.size)) {
        search->scratch->size = 0;
        add_unescaped(search->scratch, string);
        key = buffer_text(search->scratch);
    }
    const struct xp_path_step *child = &search->steps[step->first_child];
    for (const struct xp_path_step *last = child + step->child_count; child < last; child++) {
        if (child->key_size != key.size || !child->key)
            continue;
        if (!key.size || (*child->key == *key.start && !memcmp(child->key, key.start, key.size)))
            return child;
    }
    return NULL;
}

/* Searches the members of an object that come after `at`, which is its brace or a comma. */
static const char *search_object(const struct search *search, const struct xp_path_step *step,
                                 const char *at) {
    const char *end = search->end;
    at = skip_separators(at + 1, end);
    while (at < end && *at == '"') {
        struct text key = between(at, skip_string(at, end));
        at = skip_separators(at + key.size, end);
        if (at == end)
            break;
        const struct xp_path_step *child = child_for(search, step, key);
        at = skip_separators(child ? search_value(search, child, at) : skip_value(at, end), end);
    }
    return at < end ? at + 1 : end;
}

static const char *search_list(const struct search *search, const struct xp_path_step *step,
                               const char *at) {
    struct text list = between(at, skip_value(at, search->end)), rest = list, item;
    int64_t length = 0;
    while (take_item(&rest, &item))
        length++;
    const struct xp_path_step *children = &search->steps[step->first_child];
    rest = list;
    for (int64_t index = 0; take_item(&rest, &item); index++) {
        for (const struct xp_path_step *child = children; child < children + step->child_count;
             child++)
            if (!child->key && (child->index == index || child->index == index - length))
                search_value(search, child, item.start);
    }
    return list.start + list.size;
}

/* Searches the value that a step has led to. It recurses no deeper than the paths go. */
static const char *search_value(const struct search *search, const struct xp_path_step *step,
                                const char *at) {
    const char *after;
    if (step->child_count && *at == '{')
        after = search_object(search, step, at);
    else if (step->child_count && *at == '[')
        after = search_list(search, step, at);
    else
        after = skip_value(at, search->end);
    for (uint32_t bits = step->fields; bits; bits &= bits - 1)
        search->fields[__builtin_ctz(bits)] = between(at, after);
    return after;
}

void find_fields(const struct xp_path_step *steps, struct text line, struct text *fields,
                 struct buffer *scratch) {
    memset(fields, 0, XP_FIELDS * sizeof(*fields));
    struct search search = {steps, line.start + line.size, fields, scratch};
    /* This cannot occur inside a string, where its first quote would be escaped. */
    static const char name[] = ",\"name\":";
    const char *at = line.start;
    while (search.end - (at = find_either(at, search.end, ',', ',')) >= (ptrdiff_t)strlen(name)) {
        if (memcmp(at, name, strlen(name)) == 0) {
            search_object(&search, steps, at);
            return;
        }
        at++;
    }
}

bool read_integer(struct text value, __int128 *integer) {
    bool is_negative = value.size && value.start[0] == '-';
    uint32_t digits = value.size - is_negative;
    if (!digits || digits > MOST_DIGITS)
        return false;
    /* The digits are read in two parts, as 64-bit arithmetic is much faster. */
    uint64_t high = 0, low = 0;
    for (uint32_t at = is_negative; at < value.size; at++) {
        unsigned digit = (unsigned char)value.start[at] - (unsigned)'0';
        if (digit > 9)
            return false;
        if (value.size - at > MOST_DIGITS / 2)
            high = 10 * high + digit;
        else
            low = 10 * low + digit;
    }
    __int128 sum = (__int128)high * 1000000000000000 + low;
    *integer = is_negative ? -sum : sum;
    return true;
}

/* Returns the number of the \uXXXX at `at`, or -1 if there is none. */
static int32_t unit_at(const char *at, const char *end) {
    static const char digits[16] = {'0', '1', '2', '3', '4', '5', '6', '7',
                                    '8', '9', 'a', 'b', 'c', 'd', 'e', 'f'};
    if (end - at < 6 || at[0] != '\\' || at[1] != 'u')
        return -1;
    int32_t unit = 0;
    for (int place = 2; place < 6; place++) {
        const char *digit = memchr(digits, at[place] | 0x20, sizeof(digits));
        if (!digit)
            return -1;
        unit = unit << 4 | (int32_t)(digit - digits);
    }
    return unit;
}

static void add_utf8(struct buffer *buffer, uint32_t code) {
    static const unsigned char leads[] = {0, 0, 0xc0, 0xe0, 0xf0};
    size_t size = code < 0x80 ? 1 : code < 0x800 ? 2 : code < 0x10000 ? 3 : 4;
    unsigned char bytes[4];
    for (size_t at = size - 1; at; at--, code >>= 6)
        bytes[at] = 0x80 | (code & 0x3f);
    bytes[0] = leads[size] | (unsigned char)code;
    buffer_add(buffer, bytes, size);
}

/* Adds what the escape at `at` stands for. At least one byte follows its backslash. */
static const char *add_escape(struct buffer *buffer, const char *at, const char *end) {
    int32_t unit = unit_at(at, end);
    if (unit < 0) {
        static const char letters[] = "bfnrt", meanings[] = "\b\f\n\r\t";
        const char *letter = memchr(letters, at[1], sizeof(letters) - 1);
        buffer_add(buffer, letter ? &meanings[letter - letters] : at + 1, 1);
        return at + 2;
    }
    int32_t next = unit_at(at + 6, end);
    if (unit >> 10 == 0xd800 >> 10 && next >> 10 == 0xdc00 >> 10) {
        add_utf8(buffer, 0x10000 + (uint32_t)((unit & 0x3ff) << 10 | (next & 0x3ff)));
        return at + 12;
    }
    add_utf8(buffer, (uint32_t)unit);
    return at + 6;
}

void add_unescaped(struct buffer *buffer, struct text string) {
    const char *at = string.start + 1, *end = string.start + string.size - 1;
    while (at < end) {
        const char *escape = memchr(at, '\\', (size_t)(end - 1 - at));
        buffer_add(buffer, at, (size_t)((escape ? escape : end) - at));
        at = escape ? add_escape(buffer, escape, end) : end;
    }
}
