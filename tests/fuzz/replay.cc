// Runs a fuzzer on the files that the arguments name, as libFuzzer would.

#include <cstdint>
#include <fstream>
#include <iostream>
#include <iterator>
#include <span>
#include <vector>

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size);

int main(int argc, char** argv) {
  for (const char* path : std::span(argv + 1, argv + argc)) {
    std::ifstream file(path, std::ios::binary);
    if (!file) {
      std::cerr << "cannot read " << path << "\n";
      return 1;
    }
    const std::vector<uint8_t> input(std::istreambuf_iterator<char>(file), {});
    std::cerr << "Running: " << path << "\n";
    LLVMFuzzerTestOneInput(input.data(), input.size());
    std::cerr << "Executed " << path << "\n";
  }
}
