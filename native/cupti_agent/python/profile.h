/* SPDX-License-Identifier: Apache-2.0 */
/* Hooks functions before Python 3.12, through each thread's one profile hook. The hook has no
 * Python object, so sys.getprofile gives None, and a program that saves and restores that is
 * safe. */
#ifndef XPROBE_AGENT_PYTHON_PROFILE_H
#define XPROBE_AGENT_PYTHON_PROFILE_H

#include "core/common.h"

enum xp_python_state xp_profile_install(void);
void xp_profile_remove(void);
/* Hooks the threads that have started since the last call. */
void xp_profile_adopt_threads(void);

#endif
