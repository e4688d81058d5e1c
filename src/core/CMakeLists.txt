find_package(Threads REQUIRED)
tilewise_layer(core LINKS Threads::Threads)
