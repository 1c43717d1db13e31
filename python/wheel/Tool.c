/* A tool of the wheel, whose code is in a shared library. */

int TOOL_MAIN(int argc, char **argv);

int main(int argc, char **argv) { return TOOL_MAIN(argc, argv); }
