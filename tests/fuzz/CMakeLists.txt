# Each target is built with libFuzzer, as fuzz_NAME, when this folder is the top of the build, and
# with a seeded driver, as property_NAME, when the main project includes it.
cmake_minimum_required(VERSION 3.25)

if(CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR)
  project(kvroute_fuzz LANGUAGES C CXX)
  set(with_libfuzzer ON)
  set(sanitizers -fsanitize=fuzzer-no-link,address,undefined)
  set(CMAKE_BUILD_TYPE Release)
  set(CMAKE_C_FLAGS_RELEASE -O1)
  set(CMAKE_C_STANDARD 17)
  add_compile_definitions(_GNU_SOURCE)
  add_compile_options(${sanitizers} -fno-sanitize-recover=all -fno-omit-frame-pointer -g -O1)
  add_link_options(${sanitizers})
  add_subdirectory(../.. kvroute EXCLUDE_FROM_ALL)
else()
  pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)
endif()

add_library(fuzz_support STATIC support.c strict_json.c)
target_link_libraries(fuzz_support PUBLIC kvroute_core)

foreach(name batches bodies compression continuation multipart replies http websocket metrics feeds kubernetes records settings)
  if(with_libfuzzer)
    add_executable(fuzz_${name} ${name}.c)
    target_link_libraries(fuzz_${name} PRIVATE fuzz_support)
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  else()
    add_executable(property_${name} ${name}.c property.c)
    target_link_libraries(property_${name} PRIVATE fuzz_support PkgConfig::CMOCKA)
    target_compile_definitions(
      property_${name}
      PRIVATE SEEDS="${CMAKE_CURRENT_SOURCE_DIR}/seeds/${name}/*"
              DICTIONARY="${CMAKE_CURRENT_SOURCE_DIR}/dictionaries/${name}.dict"
              LAST_INPUT="${CMAKE_CURRENT_BINARY_DIR}/property_${name}.input")
  endif()
endforeach()
