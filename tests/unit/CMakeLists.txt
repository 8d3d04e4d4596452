# Each test_*.c is one cmocka program.
pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)
file(GLOB programs CONFIGURE_DEPENDS test_*.c)
foreach(source ${programs})
  cmake_path(GET source STEM name)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE kvroute_core PkgConfig::CMOCKA)
  target_compile_definitions(${name} PRIVATE SAMPLES="${PROJECT_SOURCE_DIR}/tests/samples")
endforeach()
