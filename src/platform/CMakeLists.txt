find_package(Iconv REQUIRED)
tilewise_layer(platform USES base LINKS ${CMAKE_DL_LIBS} Iconv::Iconv)
