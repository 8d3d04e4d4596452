# What `cmake --install`, the .deb and the wheel hold.
include(GNUInstallDirs)

# Installs what `kvroute reference TOPIC` prints.
function(install_reference topic name destination)
  set(file ${PROJECT_BINARY_DIR}/reference/${name})
  add_custom_command(OUTPUT ${file} COMMAND kvroute reference ${topic} > ${file} DEPENDS kvroute)
  add_custom_target(reference_${topic} ALL DEPENDS ${file})
  install(FILES ${file} DESTINATION ${CMAKE_INSTALL_DATADIR}/${destination})
endfunction()

file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/reference)
install_reference(man kvroute.1 man/man1)
install_reference(bash kvroute bash-completion/completions)
install_reference(zsh _kvroute zsh/site-functions)
install_reference(fish kvroute.fish fish/vendor_completions.d)

install(TARGETS kvroute)
install(FILES deploy/systemd/kvroute.service DESTINATION lib/systemd/system)
install(FILES deploy/alerts.yaml deploy/grafana-dashboard.json
        DESTINATION ${CMAKE_INSTALL_DATADIR}/kvroute)
install(FILES LICENSE README.md CHANGELOG.md TYPE DOC)
install(DIRECTORY docs TYPE DOC)

install(TARGETS kvroute DESTINATION kvroute/bin COMPONENT wheel EXCLUDE_FROM_ALL)

# Where llhttp is compiled into the binary, its notice goes wherever that goes.
set(llhttp_notice /usr/share/doc/node-llhttp/copyright)
if(TARGET llhttp)
  install(FILES ${llhttp_notice} TYPE DOC RENAME LICENSE.llhttp OPTIONAL)
  install(FILES ${llhttp_notice} DESTINATION kvroute/licenses RENAME llhttp.txt OPTIONAL
          COMPONENT wheel EXCLUDE_FROM_ALL)
endif()

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "kvroute maintainers" CACHE STRING "The Maintainer field of the .deb")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "KV-cache-aware router for LLM inference engines")
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION
    "kvroute sends each OpenAI-style request to the engine that will answer it
soonest, usually the one that holds its prefix. It takes the flags of vLLM
production-stack's router and of vllm-project/router.")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION net)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS ca-certificates)
set(CPACK_DEBIAN_COMPRESSION_TYPE xz)
file(GLOB CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${PROJECT_SOURCE_DIR}/deploy/debian/*)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ
                                                GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
set(CPACK_PRE_BUILD_SCRIPTS ${CMAKE_CURRENT_LIST_DIR}/debian_layout.cmake)
set(CPACK_STRIP_FILES ON)
include(CPack)
