// A folder of safetensors, as a model and as a DFlash drafter.

#include "frontends/dflash.h"
#include "tests/fuzz/support/input_folder.h"
#include "tests/fuzz/support/model_checks.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace lathe;
  const std::string_view input = AsText(std::as_bytes(std::span(data, size)));
  const std::filesystem::path& folder = fuzz::Unpack(input, "config.json");
  fuzz::CheckModel(folder);
  if (input.find("dflash_config") == input.npos) return 0;

  Checkpoint target = {.config = {.vocabulary = 8, .hidden_size = 32, .max_context = 64}};
  target.config.layers.resize(6);
  if (const auto drafter = OpenDFlash(folder, target); drafter.ok()) {
    fuzz::CheckCheckpoint(*drafter);
  }
  return 0;
}
