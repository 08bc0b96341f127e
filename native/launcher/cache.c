/* SPDX-License-Identifier: Apache-2.0 */
/* Checks that a folder is safe to unpack xprobe into. Root may run that code, so no other user may
 * be able to change it. */
#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "launcher.h"

/* Says whether another user could change this folder or one above it. A sticky folder such as /tmp
 * does not count, because others cannot replace our files in it. */
static bool others_can_change(const char *real) {
    char path[PATH_MAX];
    snprintf(path, sizeof(path), "%s", real);
    for (char *folder = path;; folder = dirname(folder)) {
        struct stat status;
        if (stat(folder, &status) || (status.st_uid && status.st_uid != geteuid()))
            return true;
        if (status.st_mode & (S_IWGRP | S_IWOTH) && !(status.st_mode & S_ISVTX))
            return true;
        if (!strcmp(folder, "/"))
            return false;
    }
}

/* Finds the folder's real path, creating the folder if allowed. Returns NULL, or why it failed.
 * Parents are checked first, so that root leaves nothing in the home of a user who ran sudo. */
static const char *resolve(const char *folder, bool may_create, bool trusts_parents, char *real) {
    if (!realpath(folder, real)) {
        char parent[PATH_MAX];
        if (errno != ENOENT || !may_create)
            return strerror(errno);
        snprintf(parent, sizeof(parent), "%s", folder);
        const char *why = resolve(dirname(parent), true, trusts_parents, real);
        if (why)
            return why;
        if ((mkdir(folder, 0700) && errno != EEXIST) || !realpath(folder, real))
            return strerror(errno);
    }
    return !trusts_parents && others_can_change(real) ? "another user could change it" : NULL;
}

const char *xp_open_cache(const char *folder, bool may_create, bool trusts_parents, char *real) {
    const char *why = resolve(folder, may_create, trusts_parents, real);
    struct stat status;
    struct statvfs mount;
    if (why)
        return why;
    if (stat(real, &status) || statvfs(real, &mount))
        return strerror(errno);
    if (status.st_uid != geteuid() || status.st_mode & (S_IWGRP | S_IWOTH))
        return "another user could change it";
    if (strpbrk(real, ":;"))
        return "its name cannot be part of a library path";
    return mount.f_flag & ST_NOEXEC ? "it is mounted noexec" : NULL;
}
