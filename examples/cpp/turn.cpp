// Turns an image of any size by 30 degrees, within 128 MiB.

#include <iostream>
#include <tilewise/image.hpp>

int main(int argc, char** argv) try {
  if (argc != 3) {
    std::cerr << "usage: turn IN OUT\n";
    return 2;
  }
  tilewise::Image::open(argv[1]).transform({.rotate = 30}).save(argv[2], {}, {.memory = 128 << 20});
} catch (const tilewise::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
