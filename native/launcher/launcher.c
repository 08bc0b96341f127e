/* SPDX-License-Identifier: Apache-2.0 */
/* Finds or fills a cache, and becomes the xprobe in it. */
#include "launcher.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MOST_CANDIDATES = 8 };

struct candidate {
    char folder[PATH_MAX];
    const char *why_not;
};

static struct candidate candidates[MOST_CANDIDATES];
static int candidate_count;

static void consider(const char *parent, const char *name) {
    if (!parent || parent[0] != '/')
        return;
    char *folder = candidates[candidate_count].folder;
    candidate_count += snprintf(folder, PATH_MAX, "%s/%s", parent, name) < PATH_MAX;
}

static void consider_usual_places(void) {
    char own[32];
    snprintf(own, sizeof(own), "xprobe-%u", geteuid());
    consider(getenv("XDG_CACHE_HOME"), "xprobe");
    /* An account with no home names one that must not come to exist. */
    if (getenv("HOME") && !access(getenv("HOME"), F_OK))
        consider(getenv("HOME"), ".cache/xprobe");
    consider(getenv("TMPDIR"), own);
    consider("/var/tmp", own);
    consider("/tmp", own);
    consider(getenv("XDG_RUNTIME_DIR"), "xprobe");
    consider("/dev/shm", own);
}

static bool find_cache(bool is_chosen, char *cache) {
    struct candidate *end = candidates + candidate_count;
    for (struct candidate *each = candidates; each < end; each++) {
        if (!xp_open_cache(each->folder, false, is_chosen, cache) && xp_is_unpacked(cache))
            return true;
    }
    for (struct candidate *each = candidates; each < end; each++) {
        each->why_not = xp_open_cache(each->folder, true, is_chosen, cache);
        if (!each->why_not && !(each->why_not = xp_unpack(cache)))
            return true;
    }
    return false;
}

/* The packager's loader changes the environment. binary/entry.py puts this one back. */
static bool save_environment(void) {
    int first = memfd_create("xprobe-environment", MFD_CLOEXEC);
    int saved = first < 0 ? -1 : fcntl(first, F_DUPFD, 3);
    bool is_saved = saved >= 0;
    for (char **entry = environ; is_saved && *entry; entry++)
        is_saved = write(saved, *entry, strlen(*entry) + 1) == (ssize_t)strlen(*entry) + 1;
    char number[16];
    snprintf(number, sizeof(number), "%d", saved);
    return is_saved && !setenv("XPROBE_ENVIRONMENT_FD", number, true);
}

/* That loader sets this itself, but needs the bundle's zlib before it can. */
static bool put_libraries_first(const char *cache) {
    const char *own = getenv("LD_LIBRARY_PATH");
    char *path;
    own = own ? own : "";
    return asprintf(&path, "%s/%s/_internal%s%s", cache, xp_release, *own ? ":" : "", own) >= 0 &&
           !setenv("LD_LIBRARY_PATH", path, true);
}

/* Neither text may need escaping. The details have gone to standard error already. */
static int fail(char **arguments, const char *message, const char *hint) {
    fprintf(stderr, "error [LAUNCH_FAILED]: %s\n  hint: %s\n", message, hint);
    while (*arguments && strcmp(*arguments, "--") && strcmp(*arguments, "--json"))
        arguments++;
    if (*arguments && !strcmp(*arguments, "--json"))
        printf("{\"schema_version\":1,\"ok\":false,\"error\":{\"code\":\"LAUNCH_FAILED\","
               "\"message\":\"%s\",\"hints\":[\"%s\"],\"details\":{}}}\n",
               message, hint);
    return 1;
}

int main(int count, char **arguments) {
    if (count == 2 && !strcmp(arguments[1], "--glibc-floor"))
        return puts(xp_glibc_floor) < 0;
    const char *chosen = getenv("XPROBE_CACHE_DIR");
    bool is_chosen = chosen && *chosen;
    if (is_chosen)
        snprintf(candidates[candidate_count++].folder, PATH_MAX, "%s", chosen);
    else
        consider_usual_places();
    char cache[PATH_MAX], program[2 * PATH_MAX];
    mode_t mask = umask(022);
    if (!find_cache(is_chosen, cache)) {
        for (int index = 0; index < candidate_count; index++)
            fprintf(stderr, "%s: %s\n", candidates[index].folder, candidates[index].why_not);
        return fail(arguments, "xprobe has nowhere to unpack itself.",
                    "Set XPROBE_CACHE_DIR to a folder of your own, with 400 MB free, on a file "
                    "system that can run programs.");
    }
    umask(mask);
    snprintf(program, sizeof(program), "%s/%s/xprobe", cache, xp_release);
    if (save_environment() && put_libraries_first(cache))
        execv(program, arguments);
    perror(program);
    return fail(arguments, "xprobe cannot start from its cache.",
                "It needs glibc, of the version that --glibc-floor prints, and the right to run "
                "programs there. XPROBE_CACHE_DIR chooses another folder.");
}
