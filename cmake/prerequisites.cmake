# Names the Debian packages that a build lacks, before any check can fail for want of one. It only
# warns, since a library may have been installed some other way.
find_program(DPKG_QUERY dpkg-query)
if(DPKG_QUERY)
  execute_process(
    COMMAND bash -c [[source scripts/packages.sh && missing_packages "${build_packages[@]}"]]
    WORKING_DIRECTORY ${CMAKE_CURRENT_LIST_DIR}/..
    OUTPUT_VARIABLE missing)
  string(REGEX MATCHALL "[^\n]+" missing "${missing}")
  list(REMOVE_ITEM missing cmake ninja-build) # They are running, wherever they came from.
  if(missing)
    list(JOIN missing " " missing)
    message(WARNING "The build needs system packages that are not installed. As root, run:\n"
                    "  apt-get install --no-install-recommends ${missing}")
  endif()
endif()
