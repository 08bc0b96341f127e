cmake_minimum_required(VERSION 3.18)
project(xprobe LANGUAGES C)

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_SKIP_RPATH ON)

option(XPROBE_WERROR "Treat compiler warnings as errors" OFF)
add_compile_options(-Wall -Wextra $<$<BOOL:${XPROBE_WERROR}>:-Werror>)
add_compile_definitions(_GNU_SOURCE)

add_library(xprobe_drain SHARED
  native/drain/calibration.c native/drain/drain.c native/drain/json.c)
target_include_directories(xprobe_drain PRIVATE native/bpf)

add_executable(xprobe-demo native/demo/demo.c)

install(TARGETS xprobe_drain xprobe-demo DESTINATION xprobe/_native)
# bcc compiles the eBPF programs on the host that runs them, and Python reads its structure
# layouts from the headers, so these ship as source.
install(DIRECTORY native/bpf DESTINATION xprobe/_native)
install(FILES native/drain/drain.h DESTINATION xprobe/_native)
