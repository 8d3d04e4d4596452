cmake_minimum_required(VERSION 3.25)
include(cmake/prerequisites.cmake)
project(kvroute VERSION 0.1.0 LANGUAGES C CXX)

option(KVROUTE_TESTS "Build the unit tests and the benchmark's programs" OFF)
option(KVROUTE_WERROR "Treat warnings as errors" OFF)
set(KVROUTE_SANITIZE "" CACHE STRING "Value for -fsanitize, such as address,undefined")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_C_STANDARD 17)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_C_FLAGS_RELEASE "-O2")
set(CMAKE_CXX_FLAGS_RELEASE "-O2")
add_compile_definitions(_GNU_SOURCE)

if(KVROUTE_SANITIZE)
  add_compile_options(-fsanitize=${KVROUTE_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer -g -O1)
  add_link_options(-fsanitize=${KVROUTE_SANITIZE})
elseif(NOT CMAKE_BUILD_TYPE STREQUAL Debug)
  add_compile_options(-U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=2 -fno-plt)
  if(PROJECT_IS_TOP_LEVEL) # The fuzz targets link without it.
    include(CheckIPOSupported)
    check_ipo_supported(RESULT CMAKE_INTERPROCEDURAL_OPTIMIZATION)
  endif()
endif()

# Hardening.
include(CheckPIESupported)
check_pie_supported()
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
add_compile_options(-fstack-protector-strong -fstack-clash-protection -fno-semantic-interposition)
add_link_options(LINKER:-z,relro,-z,now,-z,noexecstack)

# Before the warnings, which are for our own code.
include(cmake/dependencies.cmake)

add_compile_options(-Wall -Wextra -Wshadow -Wconversion -Wformat=2 -Wno-format-nonliteral
                    -Wno-missing-field-initializers $<$<BOOL:${KVROUTE_WERROR}>:-Werror>)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.c src/*.cpp)
list(REMOVE_ITEM sources ${PROJECT_SOURCE_DIR}/src/app/main.c)
include(cmake/embed.cmake)
file(GLOB page_files CONFIGURE_DEPENDS src/admin/page/*)
embed_assets(${PROJECT_BINARY_DIR}/assets.c ${page_files})

add_library(kvroute_core STATIC ${sources} ${PROJECT_BINARY_DIR}/assets.c)
target_include_directories(kvroute_core PUBLIC src)
target_compile_definitions(kvroute_core PUBLIC KVROUTE_VERSION="${PROJECT_VERSION}")
target_link_libraries(kvroute_core PUBLIC kvroute_dependencies)

add_executable(kvroute src/app/main.c)
target_link_libraries(kvroute PRIVATE kvroute_core)

include(cmake/install.cmake)

if(KVROUTE_TESTS)
  # Each of these would be optimised whole as it is linked, so then they are built only by name.
  if(CMAKE_INTERPROCEDURAL_OPTIMIZATION)
    set(on_request EXCLUDE_FROM_ALL)
  endif()
  add_subdirectory(tests/unit ${on_request})
  add_subdirectory(tests/fuzz ${on_request})
  add_subdirectory(bench)
  add_subdirectory(bench/index)
endif()
