// A GGUF file, or the parts of a split one.

#include "tests/fuzz/support/input_folder.h"
#include "tests/fuzz/support/model_checks.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace lathe;
  fuzz::CheckModel(fuzz::Unpack(AsText(std::as_bytes(std::span(data, size))), "model.gguf"));
  return 0;
}
