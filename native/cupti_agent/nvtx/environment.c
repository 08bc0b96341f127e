/* SPDX-License-Identifier: Apache-2.0 */
/* Changes the environment without setenv or unsetenv. setenv may free the array that another
 * thread's getenv is reading, and unsetenv shifts it. So the agent swaps in a copy. It never frees
 * or reuses one, since the program may take it for its own. */
#include "nvtx/environment.h"

#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

/* The value is the agent's soname, not a path. The loader knows the agent by this name, and a child
 * that inherits the variable finds nothing. */
static const char SETTING[] = XP_NVTX_VARIABLE "=" XP_SONAME;
static char **displaced, **copy;
/* Withdrawing may not allocate, so it uses this array, which has room for what the program adds
 * meanwhile. */
enum { SPARE_ROOM = 1024 };
static char **spare;
static size_t spare_capacity;

static size_t length_of(char *const *list) {
    size_t length = 0;
    while (list && list[length])
        length++;
    return length;
}

/* Fills the zeroed array `into` with `list` less the setting, and then `last`. Returns it, or NULL
 * if that would not fit. */
static char **copy_list(char **into, size_t capacity, char *const *list, char *last) {
    size_t length = length_of(list), kept = 0;
    if (!into || length + 2 > capacity)
        return NULL;
    for (size_t index = 0; index < length && list[index]; index++)
        if (strcmp(list[index], SETTING))
            into[kept++] = list[index];
    into[kept] = last;
    return into;
}

static bool names_agent(const char *value) {
    return strstr(value, XP_LIBRARY_NAME) || strstr(value, XP_ENTRY_NAME);
}

extern void Perl_my_setenv(void) __attribute__((weak, visibility("default")));

static bool may_offer(void) {
#ifdef XP_LINKED
    return false; /* NVTX would try the named library, and then not the linked agent. */
#else
    return !Perl_my_setenv; /* Perl frees whatever it finds in the environment. */
#endif
}

uint32_t xp_environment_offer(void) {
    const char *value = getenv(XP_NVTX_VARIABLE);
    if (value)
        return names_agent(value) ? XP_OFFER_OURS : XP_OFFER_FOREIGN;
    char *setting = may_offer() ? strdup(SETTING) : NULL;
    char **list = displaced = xp_load(&environ, ACQUIRE);
    size_t capacity = length_of(list) + 2;
    if (!setting)
        return XP_OFFER_NONE;
    if (!spare) {
        spare_capacity = capacity + SPARE_ROOM;
        spare = calloc(spare_capacity, sizeof(*spare));
    }
    copy = copy_list(calloc(capacity, sizeof(*copy)), capacity, list, setting);
    return copy && xp_swap_if(&environ, &list, copy) ? XP_OFFER_OURS : XP_OFFER_NONE;
}

void xp_environment_withdraw(void) {
    const char *value = copy ? getenv(XP_NVTX_VARIABLE) : NULL;
    if (value && strcmp(value, XP_SONAME) == 0) {
        char **list = xp_load(&environ, ACQUIRE);
        size_t others = length_of(list) - 1;
        bool is_unchanged = list == copy && displaced && length_of(displaced) == others &&
                            memcmp(list, displaced, others * sizeof(*list)) == 0;
        char **restored = is_unchanged ? displaced : copy_list(spare, spare_capacity, list, NULL);
        if (restored == spare)
            spare = NULL;
        if (restored)
            xp_swap_if(&environ, &list, restored);
    }
    copy = NULL;
}

#ifdef XP_LINKED
/* Unsets the variable in a static program. NVTX tries it before a linked tool, and such a program
 * cannot use the library. */
__attribute__((constructor(101))) static void prefer_linked_agent(void) {
    const char *value = getenv(XP_NVTX_VARIABLE);
    if (value && names_agent(value) && !getauxval(AT_BASE))
        unsetenv(XP_NVTX_VARIABLE);
}
#endif
