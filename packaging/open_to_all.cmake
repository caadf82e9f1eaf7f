# CPack runs this on the files that it is about to pack. Their folders have the builder's umask.
execute_process(COMMAND chmod -R go=rX ${CPACK_TEMPORARY_DIRECTORY} COMMAND_ERROR_IS_FATAL ANY)
