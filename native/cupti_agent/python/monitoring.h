/* SPDX-License-Identifier: Apache-2.0 */
/* Hooks functions from Python 3.12 on, through sys.monitoring. Each place in code that is not
 * selected reports once, and is then switched off. So only selected code stays instrumented,
 * wherever and whenever it was made, with no search of the heap and no import hook. */
#ifndef XPROBE_AGENT_PYTHON_MONITORING_H
#define XPROBE_AGENT_PYTHON_MONITORING_H

#include "core/common.h"

enum xp_python_state xp_monitoring_install(void);
void xp_monitoring_remove(void);

#endif
