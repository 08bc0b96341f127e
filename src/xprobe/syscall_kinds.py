"""Sorts syscalls by what they wait for: I/O, a lock or a timer.

`explain` gives no cause for the time in a syscall that is in none of these sets.
"""


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_DESCRIPTOR_IO = _names("""
    accept accept4 connect copy_file_range fallocate fdatasync fsync ftruncate getdents getdents64
    pread64 preadv preadv2 pwrite64 pwritev pwritev2 read readahead readv recvfrom recvmmsg recvmsg
    sendfile sendmmsg sendmsg sendto splice sync_file_range syncfs tee write writev
""")
# These take a file descriptor as their first argument.
ON_A_DESCRIPTOR = _DESCRIPTOR_IO | _names("fcntl flock ioctl")
# Given no descriptors, these only sleep. Each maps to the index of the argument that has the count.
POLLS = {"select": 0, "pselect6": 0, "poll": 1, "ppoll": 1}
IO = _DESCRIPTOR_IO.union(POLLS) | _names("""
    access close creat epoll_pwait epoll_pwait2 epoll_wait faccessat faccessat2 fstat io_getevents
    io_pgetevents io_submit io_uring_enter link linkat lstat mkdir mkdirat mq_timedreceive
    mq_timedsend msgrcv msgsnd msync newfstatat open openat openat2 readlink readlinkat rename
    renameat renameat2 rmdir stat statx sync truncate unlink unlinkat
""")
# These wait for another thread or process.
LOCK = _names("fcntl flock futex futex_wait futex_waitv semop semtimedop wait4 waitid")
SLEEP = _names("clock_nanosleep nanosleep pause rt_sigsuspend rt_sigtimedwait")
