/* SPDX-License-Identifier: Apache-2.0 */
/* setenv may free the array that another thread's getenv is reading, and unsetenv shifts it. So the
 * agent swaps in a copy, and never frees one. */
#include "environment.h"

#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

/* Not a path: the loader knows the agent by this name, and a child that inherits it finds nothing.
 */
static char setting[] = XP_NVTX_VARIABLE "=" XP_LIBRARY_NAME;
static char **displaced, **copy;

static size_t length_of(char *const *list) {
    size_t length = 0;
    while (list && list[length])
        length++;
    return length;
}

/* Whether `copy` is just `list` and the setting. */
static bool is_copy_of(char *const *list) {
    size_t length = length_of(list);
    return copy && length_of(copy) == length + 1 && copy[length] == setting &&
           (!length || memcmp(copy, list, length * sizeof(*list)) == 0);
}

static char **copy_with(char *const *list, char *last) {
    size_t length = length_of(list), kept = 0;
    char **copied = calloc(length + 2, sizeof(*list));
    for (size_t index = 0; copied && index < length; index++)
        if (list[index] != setting)
            copied[kept++] = list[index];
    if (copied)
        copied[kept] = last;
    return copied;
}

static bool names_agent(const char *value) {
    return strstr(value, XP_LIBRARY_NAME) != NULL;
}

uint32_t xp_environment_offer(void) {
    const char *value = getenv(XP_NVTX_VARIABLE);
    if (value)
        return names_agent(value) ? XP_OFFER_OURS : XP_OFFER_FOREIGN;
#ifdef XP_LINKED
    return XP_OFFER_NONE; /* NVTX would try that library, and then not the linked agent */
#else
    char **list = xp_load(&environ, ACQUIRE);
    if (!is_copy_of(list))
        copy = copy_with(list, setting);
    displaced = list;
    return copy && xp_swap_if(&environ, &list, copy) ? XP_OFFER_OURS : XP_OFFER_NONE;
#endif
}

void xp_environment_withdraw(void) {
    if (!copy || getenv(XP_NVTX_VARIABLE) != setting + sizeof(XP_NVTX_VARIABLE))
        return;
    char **list = xp_load(&environ, ACQUIRE);
    char **restored = list == copy && is_copy_of(displaced) ? displaced : NULL;
    if (restored || (restored = copy_with(list, NULL)))
        xp_swap_if(&environ, &list, restored);
}

/* NVTX tries the variable before a linked tool, and a static program cannot use the library. */
void xp_environment_prefer_linked(void) {
    const char *value = getenv(XP_NVTX_VARIABLE);
    if (value && names_agent(value) && !getauxval(AT_BASE))
        unsetenv(XP_NVTX_VARIABLE);
}
