#define _GNU_SOURCE
#include "target.h"
#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <time.h>

int main(void) {
    int null = open("/dev/null", O_WRONLY);
    dup2(null, 57);
    await_start();
    for (int call = 0; call < 1237; call++)
        syscall(SYS_getppid);
    for (int call = 0; call < 19; call++)
        syscall(SYS_pwrite64, 57, "abcdefg", 7, 4096 + call);
    for (int call = 0; call < 23; call++)
        syscall(SYS_fsync, 999);
    for (int call = 0; call < 11; call++)
        syscall(SYS_nanosleep, &(struct timespec){0, call < 3 ? 300000000 : 1}, NULL);
    prctl(PR_SET_NAME, "q\"\\\xff\xc3\xa9\n");
    return done(0);
}
