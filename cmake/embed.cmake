# cmake -DNAME=space::kName -DFILES=FILE,... -DOUTPUT=FILE.cc -P embed.cmake
# Defines the name as a string that holds the files' text.
string(REGEX MATCH "^(.*)::([^:]+)$" _ ${NAME})
set(source "namespace ${CMAKE_MATCH_1} { extern const char* const ${CMAKE_MATCH_2} = R\"embedded(")
string(REPLACE "," ";" FILES ${FILES})
foreach(file ${FILES})
  file(READ ${file} text)
  string(APPEND source "${text}")
endforeach()
file(WRITE ${OUTPUT} "${source})embedded\"; }\n")
