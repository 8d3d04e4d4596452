# Measures the exact index by itself, so unlike the other programs here it links the router's code.
add_executable(bench_index main.c)
target_link_libraries(bench_index PRIVATE kvroute_core)
set_target_properties(bench_index PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bench)
