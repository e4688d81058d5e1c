#include "cli/command.hpp"

int main(int argc, char** argv) { return tilewise::cli::run(argc, argv); }
