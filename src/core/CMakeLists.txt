find_package(Threads REQUIRED)
tilewise_layer(core LINKS ${CMAKE_DL_LIBS} Threads::Threads)
