// decode_format NAME: turns blocks on stdin into f32 values on stdout.
#include <iostream>
#include <vector>

#include "ir/formats/format.h"
#include "support/files.h"

int main(int argc, char** argv) {
  const lathe::Format* format = argc == 2 ? lathe::FindFormat(argv[1]) : nullptr;
  const auto blocks = lathe::ReadFile("/dev/stdin");
  if (format == nullptr || !blocks.ok()) return 1;
  const std::vector<float> values = format->Decode(lathe::AsBytes(*blocks));
  std::cout << lathe::AsText(std::as_bytes(std::span(values)));
}
