# The fake engines and the load generator behind cost.py. They share no code with the router, so
# tuning the router cannot change what it is measured with.

add_library(bench_common STATIC common/argument.c common/head.c common/loopback.c)
target_include_directories(bench_common PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})

add_executable(bench_engine engine/answer.c engine/main.c)
target_link_libraries(bench_engine PRIVATE bench_common)

add_executable(bench_load load/main.c load/options.c load/reply.c load/request.c load/samples.c)
target_link_libraries(bench_load PRIVATE bench_common)

add_library(bench_locks MODULE locks/timer.c)
target_link_libraries(bench_locks PRIVATE ${CMAKE_DL_LIBS})

set_target_properties(bench_engine bench_load bench_locks PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bench
    RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bench)
