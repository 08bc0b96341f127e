/* Loads libpython privately, and runs an interpreter to its end for each line. */
#include <dlfcn.h>
#include <stdio.h>

int main(int count, char **arguments) {
    void *python = dlopen(arguments[1], RTLD_NOW | RTLD_LOCAL);
    void (*initialise)(void) = dlsym(python, "Py_Initialize");
    void (*finalise)(void) = dlsym(python, "Py_Finalize");
    int (*run)(const char *, void *) = dlsym(python, "PyRun_SimpleStringFlags");
    void *(*let_go)(void) = dlsym(python, "PyEval_SaveThread");
    void (*take)(void *) = dlsym(python, "PyEval_RestoreThread");
    char line[256];
    setvbuf(stdout, NULL, _IOLBF, 0);
    initialise();
    void *thread = let_go();
    puts("ready");
    while (fgets(line, sizeof(line), stdin)) {
        take(thread);
        int failed = run("def f(): pass\nfor _ in range(37): f()", NULL);
        finalise();
        initialise();
        thread = let_go();
        printf("%d\n", failed);
    }
    puts("done 0");
}
