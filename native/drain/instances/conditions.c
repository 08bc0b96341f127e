/* SPDX-License-Identifier: Apache-2.0 */
#include "conditions.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_ANSWER_BYTES = 8 << 20 };

struct answer {
    struct entry entry;
    bool holds;
};

static bool ask(struct conditions *conditions, uint32_t number, struct text value) {
    struct table *answers = &conditions->answers;
    struct buffer *question = &conditions->question;
    question->size = 0;
    buffer_add(question, &number, sizeof(number));
    buffer_add(question, value.start, value.size);
    if (question->is_out_of_memory)
        return conditions->reading.ask(number, value.start, value.size);
    struct answer *answer = table_find(answers, buffer_text(question));
    if (answer)
        return answer->holds;
    while (answers->bytes > MOST_ANSWER_BYTES)
        table_remove(answers, answers->oldest);
    bool holds = conditions->reading.ask(number, value.start, value.size);
    if ((answer = table_add(answers, buffer_text(question), sizeof(*answer))))
        answer->holds = holds;
    return holds;
}

/* Returns 0, 1 or 2 for a string below, at or above the pivot. UTF-8 sorts as its characters do. */
static int place_of_string(const struct xp_line_condition *condition, struct text string) {
    uint32_t size = string.size - 2, pivot_size = condition->pivot_text_size;
    int order =
        memcmp(string.start + 1, condition->pivot_text, size < pivot_size ? size : pivot_size);
    if (!order)
        return (size >= pivot_size) + (size > pivot_size);
    return order < 0 ? 0 : 2;
}

bool condition_holds(struct conditions *conditions, uint32_t number, const struct text *values) {
    const struct xp_line_condition *condition = &conditions->reading.conditions[number];
    struct text value = values[condition->field];
    if (is_null(value))
        return condition->for_null;
    if (!condition->has_pivots)
        return ask(conditions, number, value);
    __int128 integer;
    if (read_integer(value, &integer)) {
        __int128 pivot =
            (__int128)condition->pivot_high * ((__int128)1 << 64) + condition->pivot_low;
        return condition->for_integers[(integer >= pivot) + (integer > pivot)];
    }
    if (is_string(value) && !memchr(value.start, '\\', value.size))
        return condition->for_strings[place_of_string(condition, value)];
    return ask(conditions, number, value);
}

bool conditions_hold(struct conditions *conditions, const struct text *values) {
    for (uint32_t number = 0; number < conditions->reading.condition_count; number++)
        if (!condition_holds(conditions, number, values))
            return false;
    return true;
}

void conditions_deinit(struct conditions *conditions) {
    table_clear(&conditions->answers);
    free(conditions->question.start);
}
