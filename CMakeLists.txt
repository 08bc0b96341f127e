cmake_minimum_required(VERSION 3.18)
project(xprobe LANGUAGES C)

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_SKIP_RPATH ON)

option(XPROBE_WERROR "Treat compiler warnings as errors" OFF)
add_compile_options(-Wall -Wextra $<$<BOOL:${XPROBE_WERROR}>:-Werror>)
add_compile_definitions(_GNU_SOURCE)
include_directories(native/cupti_agent)

find_package(Python REQUIRED COMPONENTS Interpreter)

# NVIDIA's headers come from wheels, which are build requirements. Only NVTX's inline code, which
# is under Apache-2.0 with the LLVM exception, ends up in what is installed.
if(NOT NVIDIA_WHEELS)
  execute_process(
    COMMAND ${Python_EXECUTABLE} -c
      "import importlib.metadata as m; print(m.distribution('nvidia-nvtx').locate_file('nvidia'), end='')"
    OUTPUT_VARIABLE NVIDIA_WHEELS)
endif()
set(cuda13_headers ${NVIDIA_WHEELS}/cu13/include)

add_library(cuda12_layout OBJECT native/cupti_agent/cupti/layout.c)
target_include_directories(cuda12_layout SYSTEM PRIVATE
  ${NVIDIA_WHEELS}/cuda_cupti/include ${NVIDIA_WHEELS}/cuda_runtime/include ${cuda13_headers})

file(GLOB_RECURSE drain_sources CONFIGURE_DEPENDS native/drain/*.c)
add_library(xprobe_drain SHARED ${drain_sources} native/cupti_agent/python/regex.c)
target_include_directories(xprobe_drain PRIVATE native/bpf)

file(GLOB unwind_sources CONFIGURE_DEPENDS native/unwind/*.c)
add_library(xprobe_unwind SHARED ${unwind_sources})

add_library(xprobe_quick_exit SHARED native/quick_exit/quick_exit.c)
add_library(xprobe_perf_poll SHARED native/perf_poll/perf_poll.c)

# The agent and its entry name no libc, and take the program's own. A static program has none to
# offer, so it fails to load them, and goes on. The host's libc beside its own could crash it.
set(without_libc -nodefaultlibs c_nonshared gcc)

add_library(xprobe_entry SHARED native/agent_entry/entry.c native/cupti_agent/control/launcher.c
  native/cupti_agent/control/sockets.c native/cupti_agent/core/interruptions.c)
target_link_libraries(xprobe_entry PRIVATE ${without_libc})
target_link_options(xprobe_entry PRIVATE LINKER:-z,noexecstack,-z,now)
set_target_properties(xprobe_entry PROPERTIES NO_SONAME ON)

file(GLOB_RECURSE agent_sources CONFIGURE_DEPENDS native/cupti_agent/*.c)
add_library(xprobe_agent SHARED ${agent_sources})
target_include_directories(xprobe_agent SYSTEM PRIVATE ${cuda13_headers})
file(STRINGS native/cupti_agent/protocol.h soname_line REGEX "^#define XP_SONAME ")
string(REGEX MATCH "libxprobe[^\"]+" agent_soname "${soname_line}")
set_target_properties(xprobe_agent PROPERTIES NO_SONAME ON)
target_link_libraries(xprobe_agent PRIVATE ${without_libc})
target_link_options(xprobe_agent PRIVATE
  LINKER:--version-script=${PROJECT_SOURCE_DIR}/native/cupti_agent/exports.map
  LINKER:-soname,${agent_soname},-z,nodelete,-z,noexecstack,-z,now)
set_source_files_properties(native/cupti_agent/nvtx/package.c PROPERTIES
  OBJECT_DEPENDS ${PROJECT_SOURCE_DIR}/native/cupti_agent/nvtx/package.py
  COMPILE_OPTIONS -Wa,-I${PROJECT_SOURCE_DIR}/native/cupti_agent)

add_library(xprobe_agent_linked STATIC ${agent_sources})
target_include_directories(xprobe_agent_linked SYSTEM PRIVATE ${cuda13_headers})
target_compile_definitions(xprobe_agent_linked PRIVATE XP_LINKED)
set_target_properties(xprobe_agent_linked PROPERTIES OUTPUT_NAME xprobe_agent)

# The stub must be small, and whole wherever its .text is copied to, whatever the toolchain's defaults.
add_library(xprobe_stub MODULE native/injector/stub.c)
target_compile_options(xprobe_stub PRIVATE
  -Os -ffreestanding -fno-stack-protector -fno-sanitize=all -fno-lto -U_FORTIFY_SOURCE)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL aarch64)
  target_compile_options(xprobe_stub PRIVATE -mbranch-protection=bti)
endif()
target_link_options(xprobe_stub PRIVATE -nostdlib -fno-sanitize=all LINKER:--no-gc-sections,-z,defs)

add_executable(xprobe-demo native/demo/demo.c)
target_include_directories(xprobe-demo SYSTEM PRIVATE ${cuda13_headers})
target_link_libraries(xprobe-demo PRIVATE ${CMAKE_DL_LIBS} pthread)

install(TARGETS xprobe_entry xprobe_agent xprobe_agent_linked xprobe_drain xprobe_stub xprobe-demo
  xprobe_perf_poll xprobe_quick_exit xprobe_unwind DESTINATION xprobe/_native)
# bcc compiles the eBPF programs on the host that runs them, so they ship as source.
install(DIRECTORY native/bpf DESTINATION xprobe/_native)

# Makes the ctypes of some headers, which Python loads with xprobe.native.read_layout(NAME).
file(GLOB_RECURSE all_headers CONFIGURE_DEPENDS native/*.h)
separate_arguments(compiler_arguments UNIX_COMMAND "${CMAKE_C_COMPILER_ARG1}")
function(add_layout name)
  set(output ${PROJECT_BINARY_DIR}/${name}.py)
  add_custom_command(OUTPUT ${output}
    COMMAND ${Python_EXECUTABLE} native/make_layout.py ${output} ${ARGN}
      --compiler ${CMAKE_C_COMPILER} ${compiler_arguments} -D_GNU_SOURCE -Inative/cupti_agent
    DEPENDS native/make_layout.py ${all_headers}
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
    VERBATIM)
  add_custom_target(${name}_layout ALL DEPENDS ${output})
  install(FILES ${output} DESTINATION xprobe/_native/layouts)
endfunction()
add_layout(agent native/cupti_agent/protocol.h native/drain/agent_drain.h native/injector/stub.h)
add_layout(ebpf native/bpf/records.h native/bpf/sched/sched_records.h native/bpf/waits.h native/bpf/python_frames.h
           native/bpf/goroutines/goroutine_records.h native/bpf/inputs.h
           native/bpf/requests/request_records.h native/drain/ebpf_drain.h)
add_layout(unwind native/unwind/unwind.h)
add_layout(regex native/cupti_agent/python/regex.h)
add_layout(batch native/drain/batch.h native/drain/items.h native/drain/windows.h
           native/drain/writer.h)
add_layout(instances native/drain/instances/aggregator.h
  native/drain/instances/where_filter.h)
