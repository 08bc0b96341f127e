/* SPDX-License-Identifier: Apache-2.0 */
#include "python/values/conditions.h"

#include <math.h>
#include <string.h>

/* A double holds every integer up to this one exactly. */
static const int64_t LARGEST_EXACT = INT64_C(1) << 53;

/* Returns an item as a double, or NaN if that would not be exact. */
static double number_in(const char *item) {
    union {
        int64_t whole;
        double real;
    } number;
    if (*item != XP_ITEM_SIGNED && *item != XP_ITEM_REAL)
        return NAN;
    memcpy(&number, item + 1, sizeof(number));
    if (*item == XP_ITEM_REAL) /* An infinity is written as a string. */
        return isfinite(number.real) ? number.real : NAN;
    bool is_exact = number.whole >= -LARGEST_EXACT && number.whole <= LARGEST_EXACT;
    return is_exact ? (double)number.whole : NAN;
}

bool xp_condition_fails(const struct xp_condition *condition, const char *item) {
    if (*item == XP_ITEM_TEXT && condition->text_bytes >= 0) {
        uint16_t bytes;
        memcpy(&bytes, item + 1, sizeof(bytes));
        bool is_equal = bytes == condition->text_bytes &&
                        memcmp(item + 1 + sizeof(bytes), condition->text, bytes) == 0;
        return is_equal != !!(condition->allowed & XP_IS_EQUAL);
    }
    double number = number_in(item);
    if (isnan(number) || isnan(condition->number))
        return false;
    return !(condition->allowed & (number < condition->number   ? XP_IS_LESS
                                   : number > condition->number ? XP_IS_GREATER
                                                                : XP_IS_EQUAL));
}
