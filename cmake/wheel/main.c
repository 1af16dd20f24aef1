// The wheel's `lathe` program. Its library has the real main(), under this name.
int lathe_main(int argc, char** argv);

int main(int argc, char** argv) { return lathe_main(argc, argv); }
