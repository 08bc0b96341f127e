/* SPDX-License-Identifier: Apache-2.0 */
/* Finds a cache folder that holds this release, or unpacks it into one, and runs it from there. */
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

static void add_candidate(const char *parent, const char *name) {
    if (!parent || parent[0] != '/')
        return;
    char *folder = candidates[candidate_count].folder;
    if (snprintf(folder, PATH_MAX, "%s/%s", parent, name) < PATH_MAX)
        candidate_count++;
}

static void add_usual_candidates(void) {
    char own[32];
    snprintf(own, sizeof(own), "xprobe-%u", geteuid());
    add_candidate(getenv("XDG_CACHE_HOME"), "xprobe");
    /* An account with no home has a HOME such as /nonexistent, which must not be created. */
    if (getenv("HOME") && !access(getenv("HOME"), F_OK))
        add_candidate(getenv("HOME"), ".cache/xprobe");
    add_candidate(getenv("TMPDIR"), own);
    add_candidate("/var/tmp", own);
    add_candidate("/tmp", own);
    add_candidate(getenv("XDG_RUNTIME_DIR"), "xprobe");
    add_candidate("/dev/shm", own);
}

/* Finds a cache folder that holds this release, or else unpacks the release into the first usable
 * one. Returns whether either worked. */
static bool find_cache(bool is_chosen, char *cache) {
    struct candidate *end = candidates + candidate_count;
    for (struct candidate *candidate = candidates; candidate < end; candidate++) {
        if (!xp_open_cache(candidate->folder, false, is_chosen, cache) && xp_is_unpacked(cache))
            return true;
    }
    for (struct candidate *candidate = candidates; candidate < end; candidate++) {
        candidate->why_not = xp_open_cache(candidate->folder, true, is_chosen, cache);
        if (!candidate->why_not)
            candidate->why_not = xp_unpack(cache);
        if (!candidate->why_not)
            return true;
    }
    return false;
}

/* Saves the environment in a memfd, because PyInstaller's loader changes it. binary/entry.py
 * restores it from there. */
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

/* Puts the bundle first in LD_LIBRARY_PATH. PyInstaller's loader does that too, but it needs the
 * bundle's zlib in order to start. */
static bool put_libraries_first(const char *cache) {
    const char *own = getenv("LD_LIBRARY_PATH");
    char *path;
    own = own ? own : "";
    return asprintf(&path, "%s/%s/_internal%s%s", cache, xp_release, *own ? ":" : "", own) >= 0 &&
           !setenv("LD_LIBRARY_PATH", path, true);
}

/* Reports an error as xprobe would, and returns the exit status. The texts are not escaped for
 * JSON, so they must not need it. The caller has already printed the details. */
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
        add_usual_candidates();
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
