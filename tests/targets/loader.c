/* Loads the library that it is given, once started; and calls it, once started again. */
#define _GNU_SOURCE
#include "target.h"
#include <dlfcn.h>
#include <string.h>

static long repeat(void *function, int calls) {
    long sum = 0;
    while (calls--)
        sum += ((long (*)(long))function)(1);
    return sum;
}

int main(int argc, char **argv) {
    await_start();
    void *library = dlopen(argv[argc - 1], RTLD_NOW);
    if (!library)
        return 1;
    say("loaded");
    await_line();
    size_t (*volatile length)(const char *) = strlen;
    long sum = repeat(dlsym(library, "plugin_work"), 541) + repeat(dlsym(library, "sum"), 29);
    sum += repeat(dlsym(library, "scale"), 17) + repeat(dlvsym(library, "scale", "V1"), 5);
    for (int call = 0; call < 1237; call++)
        sum += length("four");
    say("called");
    await_line();
    return done(sum);
}
