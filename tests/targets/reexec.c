/* A thread other than the main one starts the program again, which then does the work. */
#include "target.h"
#include <pthread.h>

PROBED long work(long value) {
    return value + 1;
}

static void *restart(void *program) {
    execl(program, program, "again", NULL);
    return NULL;
}

int main(int argc, char **argv) {
    await_start();
    if (argc == 1) {
        pthread_t thread;
        pthread_create(&thread, NULL, restart, argv[0]);
        pthread_join(thread, NULL);
    }
    long sum = 0;
    for (int call = 0; call < 211; call++)
        sum = work(sum);
    return done(sum);
}
