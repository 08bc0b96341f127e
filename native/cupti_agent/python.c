/* SPDX-License-Identifier: Apache-2.0 */
#include "python.h"

#include <dlfcn.h>

#include "process.h"

/* It binds no name in the program's modules, and prints nothing. */
static const char FORGET_DOMAINS[] =
    "exec('''\n"
    "try:\n"
    "    import sys\n"
    "    for name in ('get_domain', '_get_domain_cached'):\n"
    "        cached = getattr(sys.modules.get('nvtx.nvtx'), name, None)\n"
    "        if hasattr(cached, 'cache_clear'):\n"
    "            cached.cache_clear()\n"
    "except BaseException:\n"
    "    pass\n"
    "''', {})";

static int outcome;

static int run_in_interpreter(const char *code) {
    int (*is_initialized)(void) = dlsym(RTLD_DEFAULT, "Py_IsInitialized");
    int (*take_gil)(void) = dlsym(RTLD_DEFAULT, "PyGILState_Ensure");
    void (*release_gil)(int) = dlsym(RTLD_DEFAULT, "PyGILState_Release");
    int (*run)(const char *, void *) = dlsym(RTLD_DEFAULT, "PyRun_SimpleStringFlags");
    if (!is_initialized || !take_gil || !release_gil || !run || !is_initialized())
        return ENOENT;
    int gil = take_gil();
    int failed = run(code, NULL);
    release_gil(gil);
    return failed ? EINVAL : 0;
}

static void *refresh(void *unused) {
    xp_store(&outcome, run_in_interpreter(FORGET_DOMAINS), RELEASE);
    return unused;
}

/* On a thread of its own, since the wait for the GIL has no bound. */
int xp_python_refresh_nvtx(void) {
    xp_store(&outcome, ETIMEDOUT, RELAXED);
    int error = xp_spawn(refresh, NULL);
    for (int ms = 0; !error && ms < 1000 && xp_load(&outcome, ACQUIRE) == ETIMEDOUT; ms++)
        xp_sleep_briefly();
    return error ? error : xp_load(&outcome, ACQUIRE);
}
