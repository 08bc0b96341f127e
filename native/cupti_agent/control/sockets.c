/* SPDX-License-Identifier: Apache-2.0 */
#include "control/sockets.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

/* Sockets are moved up to here, clear of the numbers that programs count on. It is still within the
 * smallest descriptor table, because growing that table would stall the target. */
enum { LOWEST_FD = 40 };
/* In a user namespace, every user from outside looks like this one. */
enum { UNMAPPED_UID = 65534 };

static const struct xp_socket NO_SOCKET = {-1, 0};

static uint64_t inode_of(int fd) {
    struct stat status;
    return syscall(SYS_fstat, fd, &status) == 0 && S_ISSOCK(status.st_mode) ? status.st_ino : 0;
}

/* Moves a new descriptor out of the program's way, and notes its inode. */
static struct xp_socket keep(int fd) {
    if (fd < 0)
        return NO_SOCKET;
    int moved = fcntl(fd, F_DUPFD_CLOEXEC, LOWEST_FD);
    if (moved >= 0)
        close(fd);
    fd = moved >= 0 ? moved : fd;
    return (struct xp_socket){fd, inode_of(fd)};
}

bool xp_socket_is_ours(struct xp_socket socket) {
    return socket.inode && inode_of(socket.fd) == socket.inode;
}

void xp_socket_close(struct xp_socket *socket) {
    XP_KEEP_ERRNO;
    if (xp_socket_is_ours(*socket))
        /* Unlike close, the raw call is no cancellation point, and fork must not become one. */
        syscall(SYS_close, socket->fd);
    *socket = NO_SOCKET;
}

static struct xp_socket open_socket(uint64_t id, bool is_listener) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    int length = snprintf(address.sun_path + 1, sizeof(address.sun_path) - 1,
                          XP_SOCKET_PREFIX "%" PRIx64, id);
    socklen_t size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
    struct xp_socket opened =
        keep(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
    const struct sockaddr *name = (const struct sockaddr *)&address;
    if (opened.inode && (is_listener ? bind(opened.fd, name, size) || listen(opened.fd, 8)
                                     : connect(opened.fd, name, size)))
        xp_socket_close(&opened);
    return opened;
}

struct xp_socket xp_socket_listen(uint64_t id) {
    return open_socket(id, true);
}

struct xp_socket xp_socket_connect(uint64_t id) {
    return open_socket(id, false);
}

struct xp_socket xp_socket_accept(struct xp_socket listener) {
    if (!xp_socket_is_ours(listener))
        return NO_SOCKET;
    return keep(accept4(listener.fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK));
}

bool xp_socket_send(struct xp_socket socket, const void *message, size_t size) {
    return xp_socket_is_ours(socket) &&
           send(socket.fd, message, size, MSG_NOSIGNAL) == (ssize_t)size;
}

bool xp_socket_receive(struct xp_socket socket, struct xp_request *request,
                       int fds[XP_REQUEST_FDS]) {
    enum { FDS_BYTES = XP_REQUEST_FDS * sizeof(int) };
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(FDS_BYTES)];
    struct iovec data = {request, sizeof(*request)};
    struct msghdr message = {.msg_iov = &data, .msg_iovlen = 1, .msg_control = control};
    message.msg_controllen = fds ? CMSG_LEN(FDS_BYTES) : 0; /* The kernel discards any more. */
    *request = (struct xp_request){0};
    bool is_received =
        xp_socket_is_ours(socket) && recvmsg(socket.fd, &message, MSG_CMSG_CLOEXEC) > 0;
    request->path[sizeof(request->path) - 1] = 0;
    struct cmsghdr *header = is_received ? CMSG_FIRSTHDR(&message) : NULL;
    if (fds && header && header->cmsg_type == SCM_RIGHTS)
        memcpy(fds, CMSG_DATA(header), header->cmsg_len - CMSG_LEN(0));
    return is_received;
}

void xp_close_fds(const int fds[XP_REQUEST_FDS]) {
    for (int index = 0; index < XP_REQUEST_FDS; index++)
        if (fds[index] >= 0)
            syscall(SYS_close, fds[index]);
}

struct ucred xp_socket_peer(struct xp_socket socket) {
    struct ucred peer = {.uid = UNMAPPED_UID};
    socklen_t size = sizeof(peer);
    getsockopt(socket.fd, SOL_SOCKET, SO_PEERCRED, &peer, &size);
    return peer;
}

bool xp_socket_peer_is_owner(struct xp_socket socket) {
    uid_t uid = xp_socket_peer(socket).uid;
    return uid == 0 || (uid == getuid() && uid == geteuid() && uid != UNMAPPED_UID);
}
