/* SPDX-License-Identifier: Apache-2.0 */
/* Opens and uses the agent's sockets. They live among the target's descriptors, which it may close
 * or replace at any time, so each is known by its inode and checked before it is used. */
#ifndef XPROBE_AGENT_SOCKETS_H
#define XPROBE_AGENT_SOCKETS_H

#include <sys/socket.h>

#include "core/common.h"

struct xp_socket {
    int fd;
    uint64_t inode; /* 0 for no socket */
};

bool xp_socket_is_ours(struct xp_socket socket);
void xp_socket_close(struct xp_socket *socket);

/* These three open a socket, without blocking. On failure the inode is 0 and errno is set. */
struct xp_socket xp_socket_listen(uint64_t id);
struct xp_socket xp_socket_connect(uint64_t id);
struct xp_socket xp_socket_accept(struct xp_socket listener);

bool xp_socket_send(struct xp_socket socket, const void *message, size_t size);
/* Reads one request, and returns false if the peer has gone. Descriptors that came along go into
 * `fds`, which the caller has set to XP_NO_FDS and is to close. With no `fds`, none is accepted. */
bool xp_socket_receive(struct xp_socket socket, struct xp_request *request,
                       int fds[XP_REQUEST_FDS]);
#define XP_NO_FDS {-1, -1}
void xp_close_fds(const int fds[XP_REQUEST_FDS]);

/* Returns the peer's credentials. The pid is 0 if it is not known. */
struct ucred xp_socket_peer(struct xp_socket socket);
/* Says whether the peer is root, or the user that this process runs as. */
bool xp_socket_peer_is_owner(struct xp_socket socket);

#endif
