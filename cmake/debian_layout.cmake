# Run by CPack on the staged files: where Debian's layout differs from the usual one.
set(share ${CPACK_TEMPORARY_DIRECTORY}/usr/share)
file(RENAME ${share}/zsh/site-functions ${share}/zsh/vendor-completions)
file(RENAME ${share}/doc/kvroute/LICENSE ${share}/doc/kvroute/copyright)
file(CREATE_LINK copyright ${share}/doc/kvroute/LICENSE SYMBOLIC) # The README links to it.
execute_process(COMMAND gzip -9n ${share}/man/man1/kvroute.1 COMMAND_ERROR_IS_FATAL ANY)
