/* SPDX-License-Identifier: Apache-2.0 */
#include "core/own_threads.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "core/interruptions.h"
#include "core/process.h"

/* The stack is small because glibc keeps it after the thread has ended, and mlockall would lock
 * it. */
enum { STACK_BYTES = 1 << 20 };

int xp_spawn(void *(*body)(void *), void *argument) {
    XP_UNINTERRUPTED;
    pthread_t thread;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    int error = pthread_create(&thread, &attributes, body, argument);
    pthread_attr_destroy(&attributes);
    /* The program's thread-local variables are kept on that stack too, and may not fit. */
    if (error == EINVAL)
        error = pthread_create(&thread, NULL, body, argument);
    return error ? error : pthread_detach(thread);
}

void xp_own_thread_begin(void) {
    prctl(PR_SET_NAME, XP_THREAD_NAME);
    xp_add(&xp_process->own_threads, 1, RELAXED);
}

void xp_own_thread_end(void) {
    xp_add(&xp_process->own_threads, -1, RELAXED);
}

/* Says whether the main thread has left, and all the remaining threads are the agent's.
 * /proc/self/exe disappears when the main thread leaves. /proc/self/task has two links, and one for
 * each thread, the main one included even after it has left. Neither call opens a descriptor, which
 * could take a number that the program counts on. */
bool xp_program_has_left(void) {
    struct stat tasks;
    char byte;
    return readlink("/proc/self/exe", &byte, 1) < 0 && errno == ENOENT &&
           syscall(SYS_newfstatat, AT_FDCWD, "/proc/self/task", &tasks, 0) == 0 &&
           tasks.st_nlink == 3 + xp_load(&xp_process->own_threads, RELAXED);
}

void xp_sleep_briefly(void) {
    nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
}
