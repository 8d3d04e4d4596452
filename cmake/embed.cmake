# Builds the status page's files into the program, as the table that admin/assets.h declares.
function(embed_assets output)
  set(arrays "")
  set(rows "")
  foreach(path IN LISTS ARGN)
    cmake_path(GET path FILENAME name)
    string(MAKE_C_IDENTIFIER ${name} identifier)
    file(READ ${path} bytes HEX)
    string(REGEX REPLACE ".." "0x\\0," bytes ${bytes})
    string(APPEND arrays "static const unsigned char ${identifier}[] = {${bytes}};\n")
    string(APPEND rows "{\"${name}\", {(const char *)${identifier}, sizeof ${identifier}}},\n")
  endforeach()

  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${ARGN})
  file(CONFIGURE OUTPUT ${output} CONTENT
       "#include \"admin/assets.h\"\n${arrays}const struct asset assets[] = {\n${rows}{0}};\n")
endfunction()
