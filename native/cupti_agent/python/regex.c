/* SPDX-License-Identifier: Apache-2.0 */
#include "python/regex.h"

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

enum { REPLACEMENT_CHARACTER = 0xfffd };

struct search {
    const struct xp_regex_step *steps;
    const uint32_t *bounds;
    struct xp_regex_memory *memory;
    uint32_t length; /* of the name, in characters */
    uint32_t pending_count, waiting_count;
    uint16_t round; /* one for each position of a pass, from 1 */
};

/* Decodes a name from UTF-8, and returns the number of characters. The last one may have been cut
 * short. */
static uint32_t decode(const char *name, uint32_t *characters) {
    const uint8_t *next = (const uint8_t *)name;
    const uint8_t *end = next + strnlen(name, XP_REGEX_MOST_NAME_BYTES);
    uint32_t length = 0;
    while (next < end) {
        uint32_t character = *next++;
        int missing = (character >= 0xc0) + (character >= 0xe0) + (character >= 0xf0);
        if (missing)
            character &= 0x3fu >> missing;
        for (; missing && next < end; missing--)
            character = character << 6 | (*next++ & 0x3fu);
        characters[length++] = missing ? REPLACEMENT_CHARACTER : character;
    }
    return length;
}

/* Says whether a character is in a set. It is if an odd number of the set's bounds are no greater
 * than the character. */
static bool is_in_set(const uint32_t *bounds, uint32_t count, uint32_t character) {
    uint32_t low = 0, high = count;
    while (low < high) {
        uint32_t middle = (low + high) / 2;
        if (bounds[middle] <= character)
            low = middle + 1;
        else
            high = middle;
    }
    return low % 2;
}

/* Adds a step to those that are pending. A step is reached at most once in a round, which bounds
 * both the time and the lists. */
static void reach(struct search *search, int step) {
    if (search->memory->reached_in_round[step] == search->round)
        return;
    search->memory->reached_in_round[step] = search->round;
    search->memory->pending[search->pending_count++] = (uint16_t)step;
}

/* Runs the pending steps until each waits for a character. Returns whether the pass matches here.
 */
static bool run_pending(struct search *search, uint64_t matched_passes) {
    bool has_matched = false;
    search->waiting_count = 0;
    while (search->pending_count) {
        int index = search->memory->pending[--search->pending_count];
        const struct xp_regex_step *step = &search->steps[index];
        switch (step->operation) {
        case XP_REGEX_CHARACTER:
            search->memory->waiting[search->waiting_count++] = (uint16_t)index;
            break;
        case XP_REGEX_SPLIT:
            reach(search, index + 1);
            reach(search, index + step->operand);
            break;
        case XP_REGEX_JUMP:
            reach(search, index + step->operand);
            break;
        case XP_REGEX_IF_MATCHED:
            if (matched_passes >> step->operand & 1)
                reach(search, index + 1);
            break;
        case XP_REGEX_UNLESS_MATCHED:
            if (!(matched_passes >> step->operand & 1))
                reach(search, index + 1);
            break;
        case XP_REGEX_MATCH:
            has_matched = true;
            break;
        }
    }
    return has_matched;
}

static void take_character(struct search *search, uint32_t character) {
    for (uint32_t index = 0; index < search->waiting_count; index++) {
        int waiting = search->memory->waiting[index];
        const struct xp_regex_step *step = &search->steps[waiting];
        if (is_in_set(search->bounds + step->operand, step->count, character))
            reach(search, waiting + 1);
    }
}

/* Sets `bit` at each position where the pass matches. Returns whether there is any. */
static bool run_pass(struct search *search, int first_step, uint64_t bit) {
    struct xp_regex_memory *memory = search->memory;
    bool is_forward = search->steps[first_step].operation == XP_REGEX_FORWARD;
    bool has_matched = false;
    for (uint32_t taken = 0; taken <= search->length; taken++) {
        uint32_t position = is_forward ? taken : search->length - taken;
        search->round = (uint16_t)(taken + 1);
        if (taken)
            take_character(search, memory->characters[is_forward ? position - 1 : position]);
        /* A match may begin anywhere. */
        reach(search, first_step + 1);
        if (run_pending(search, memory->matched_passes[position])) {
            memory->matched_passes[position] |= bit;
            has_matched = true;
        }
    }
    return has_matched;
}

int xp_regex_search(const struct xp_regex *regex, const char *name,
                    struct xp_regex_memory *memory) {
    const struct xp_regex_step *steps = (const struct xp_regex_step *)(regex + 1);
    struct search search = {
        .steps = steps,
        .bounds = (const uint32_t *)(steps + regex->step_count),
        .memory = memory,
        .length = decode(name, memory->characters),
    };
    memset(memory->matched_passes, 0, (search.length + 1) * sizeof(memory->matched_passes[0]));
    memset(memory->reached_in_round, 0, regex->step_count * sizeof(memory->reached_in_round[0]));
    bool is_found = false;
    uint64_t bit = 1;
    for (uint32_t first = 0; first < regex->step_count; first += 1 + steps[first].count) {
        is_found = run_pass(&search, (int)first, bit);
        bit <<= 1;
    }
    return is_found;
}
