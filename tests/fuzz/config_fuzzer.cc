// config.json, and the files beside it that hold sampling settings, special tokens and templates.

#include "tests/fuzz/support/input_folder.h"
#include "tests/fuzz/support/model_checks.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace lathe;
  const auto& folder = fuzz::Unpack(AsText(std::as_bytes(std::span(data, size))), "config.json");
  if (const auto model = OpenConfigAlone(folder); model.ok()) {
    fuzz::CheckCheckpoint(*model);
    for (const char* name : {"token_embd.weight", "blk.0.ffn_up_exps.weight"}) {
      if (model->assumed(name, 2, model->config.hidden_size) == nullptr) std::abort();
    }
  }
  ReadTextAssets(folder).IgnoreError();
  return 0;
}
