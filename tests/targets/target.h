/* A target says "ready", waits for a line, does its work, and says "done" with a checksum. */
#ifndef TARGET_H
#define TARGET_H

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define PROBED __attribute__((noipa))

static inline void say(const char *line) {
    puts(line);
    fflush(stdout);
}

static inline void await_line(void) {
    char byte = 0;
    while (byte != '\n' && read(0, &byte, 1) == 1) {
    }
}

static inline void await_start(void) {
    say("ready");
    await_line();
}

static inline int done(long checksum) {
    printf("done %ld\n", checksum);
    return 0;
}

#endif
