/* SPDX-License-Identifier: Apache-2.0 */
/* Fills the tables that NVTX offers as it starts. Each image has tables of its own. */
#ifndef XPROBE_AGENT_NVTX_TABLES_H
#define XPROBE_AGENT_NVTX_TABLES_H

#include "nvtx/nvtx.h"

#define NVTX_EXT_TYPES_GUARD
#include <nvtx3/nvtxDetail/nvtxExtTypes.h>

void xp_nvtx_fill_core(NvtxGetExportTableFunc_t get_export_table);
/* Fills the payload extension's table. Returns false for an extension that the agent does not
 * know. */
bool xp_nvtx_fill_extension(const nvtxExtModuleInfo_t *module);

#endif
