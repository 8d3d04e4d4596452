# Defines kvroute_dependencies. Everything comes from the system's packages.
include(CheckSymbolExists)
find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)

# From the cache, the same flags come in another order, and a second run would rebuild everything.
unset(LIBRARIES_FOUND CACHE)
pkg_check_modules(LIBRARIES REQUIRED IMPORTED_TARGET libuv libxxhash simdjson libzmq libcrypto libssl
                  libnghttp2 yaml-0.1 hiredis zlib libzstd sqlite3>=3.38)
pkg_search_module(MSGPACK REQUIRED IMPORTED_TARGET msgpack-c msgpack)

add_library(kvroute_dependencies INTERFACE)
target_link_libraries(kvroute_dependencies INTERFACE PkgConfig::LIBRARIES PkgConfig::MSGPACK
                                                     Threads::Threads m)

# Debian 12 has llhttp only as sources, in node-llhttp; later releases have libllhttp-dev.
pkg_check_modules(LLHTTP QUIET IMPORTED_TARGET libllhttp)
if(LLHTTP_FOUND)
  target_link_libraries(kvroute_dependencies INTERFACE PkgConfig::LLHTTP)
else()
  find_path(LLHTTP_SOURCES llhttp.c PATHS /usr/share/llhttp REQUIRED)
  find_path(LLHTTP_HEADERS llhttp.h PATHS /usr/share/include/llhttp REQUIRED)
  add_library(llhttp STATIC ${LLHTTP_SOURCES}/api.c ${LLHTTP_SOURCES}/http.c
                            ${LLHTTP_SOURCES}/llhttp.c)
  target_include_directories(llhttp SYSTEM PUBLIC ${LLHTTP_HEADERS})
  # Without this, version 8 takes a bare CR for a line ending.
  target_compile_definitions(llhttp PUBLIC LLHTTP_STRICT_MODE=1)
  target_link_libraries(kvroute_dependencies INTERFACE llhttp)
endif()

set(CMAKE_REQUIRED_LIBRARIES PkgConfig::LIBRARIES)
check_symbol_exists(XXH3_64bits_withSeed_dispatch xxh_x86dispatch.h HAVE_XXHASH_DISPATCH)
if(HAVE_XXHASH_DISPATCH)
  target_compile_definitions(kvroute_dependencies INTERFACE HAVE_XXHASH_DISPATCH)
endif()
