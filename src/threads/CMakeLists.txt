find_package(Threads REQUIRED)
tilewise_layer(threads USES platform LINKS Threads::Threads)
