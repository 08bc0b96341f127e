/* Swaps the first library that it is given for the second, then calls that. */
#include "target.h"
#include <dlfcn.h>

int main(int argc, char **argv) {
    void *library = dlopen(argv[1], RTLD_NOW);
    await_start();
    dlclose(library);
    library = dlopen(argv[argc - 1], RTLD_NOW);
    say("swapped");
    await_line();
    long (*work)(long) = dlsym(library, "plugin_work"), sum = 0;
    for (int call = 0; call < 97; call++)
        sum = work(sum);
    return done(sum);
}
