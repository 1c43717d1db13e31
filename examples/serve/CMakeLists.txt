# A C program that serves many requests from one artifact.

cmake_minimum_required(VERSION 3.25)
project(Serve LANGUAGES C)

find_package(Raddle 0.1 REQUIRED CONFIG COMPONENTS CRuntime)

add_executable(serve serve.c)
target_link_libraries(serve PRIVATE Raddle::CRuntime)
