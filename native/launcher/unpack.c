/* SPDX-License-Identifier: Apache-2.0 */
/* Unpacks the release into a draft folder in the cache, and then renames that folder in one
 * step. */
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <unistd.h>
#include <zstd.h>

#include "launcher.h"

static bool join(char *path, const char *folder, const char *name) {
    errno = ENAMETOOLONG;
    return snprintf(path, PATH_MAX, "%s/%s", folder, name) < PATH_MAX;
}

/* Says whether the cache holds the whole release. It checks every file, because cleaners of
 * temporary folders remove only the unused ones. */
bool xp_is_unpacked(const char *cache) {
    char release[PATH_MAX], path[PATH_MAX];
    struct stat status;
    bool is_whole = join(release, cache, xp_release);
    for (const struct xp_file *file = xp_files; is_whole && file->path; file++)
        is_whole = join(path, release, file->path) && !stat(path, &status) &&
                   (size_t)status.st_size == file->bytes;
    return is_whole;
}

static int remove_one(const char *path, const struct stat *status, int type, struct FTW *place) {
    (void)status, (void)type, (void)place;
    return remove(path);
}

static void remove_tree(const char *folder) {
    nftw(folder, remove_one, 16, FTW_DEPTH | FTW_PHYS);
}

static const char *decompress(const struct xp_file *file, ZSTD_DCtx *stream, FILE *output) {
    static char buffer[1 << 20];
    ZSTD_inBuffer input = {xp_frames + file->offset, file->packed_bytes, 0};
    for (size_t left = 1; left;) {
        ZSTD_outBuffer part = {buffer, sizeof(buffer), 0};
        left = ZSTD_decompressStream(stream, &part, &input);
        if (ZSTD_isError(left))
            return "this copy of xprobe is damaged";
        if (fwrite(buffer, 1, part.pos, output) < part.pos)
            return strerror(errno);
    }
    return NULL;
}

static const char *write_file(const struct xp_file *file, ZSTD_DCtx *stream, const char *folder) {
    char path[PATH_MAX];
    if (!join(path, folder, file->path))
        return strerror(errno);
    for (char *slash = path + strlen(folder); slash; slash = strchr(slash + 1, '/')) {
        *slash = 0;
        mkdir(path, 0755);
        *slash = '/';
    }
    FILE *output = fopen(path, "wxe");
    if (!output)
        return strerror(errno);
    const char *why = fchmod(fileno(output), file->mode) ? strerror(errno) : NULL;
    why = why ? why : decompress(file, stream, output);
    return fclose(output) && !why ? strerror(errno) : why;
}

static const char *write_files(const char *folder) {
    ZSTD_DCtx *stream = ZSTD_createDCtx();
    const char *why = stream ? NULL : strerror(ENOMEM);
    for (const struct xp_file *file = xp_files; !why && file->path; file++)
        why = write_file(file, stream, folder);
    ZSTD_freeDCtx(stream);
    return why;
}

/* Unpacks into a draft folder, and renames it. A lock may not reach other hosts, so each host has
 * its own draft. Under the lock the draft's name is fixed, so a run clears what a killed one
 * left. */
static const char *publish(const char *cache, bool is_locked) {
    char name[256], draft[PATH_MAX], release[PATH_MAX];
    struct utsname host;
    uname(&host);
    snprintf(name, sizeof(name), "draft-%s-%d", host.nodename, is_locked ? 0 : getpid());
    if (!join(draft, cache, name) || !join(release, cache, xp_release))
        return strerror(errno);
    remove_tree(draft);
    const char *why = write_files(draft);
    if (!why && rename(draft, release) && !xp_is_unpacked(cache)) {
        remove_tree(release);
        why = rename(draft, release) ? strerror(errno) : NULL;
    }
    remove_tree(draft);
    return why;
}

const char *xp_unpack(const char *cache) {
    int lock = open(cache, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (lock < 0)
        return strerror(errno);
    bool is_locked = !flock(lock, LOCK_EX);
    const char *why = xp_is_unpacked(cache) ? NULL : publish(cache, is_locked);
    close(lock);
    return why;
}
