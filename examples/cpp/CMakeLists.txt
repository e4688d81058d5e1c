cmake_minimum_required(VERSION 3.20)
project(turn LANGUAGES CXX)

find_package(tilewise 0.1 REQUIRED)
add_executable(turn turn.cpp)
target_link_libraries(turn PRIVATE tilewise::tilewise)
