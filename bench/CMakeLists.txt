add_library(raddle_idle_driver MODULE IdleDriver.cpp)
