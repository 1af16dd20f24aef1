// A .lathe file or an entry of the compile cache. The code that they hold is never run.
//
// The first byte says what follows. A digit: the contents of an artifact of that version, which get
// their header, their checksum and zeros for weights. "P": a program, which gets an entry's header.
// Any other input is a whole file.

#include "runtime/artifact.h"
#include "runtime/compile_cache.h"
#include "runtime/text/assets.h"
#include "support/hash.h"
#include "support/records.h"
#include "tests/fuzz/support/input_folder.h"
#include "tests/fuzz/support/model_checks.h"

namespace lathe::fuzz {
namespace {

constexpr size_t kArtifactBytes = 1 << 17;

std::string Preamble(uint64_t version, std::string_view contents) {
  std::string preamble = "\x89LATHE\r\n";
  for (const uint64_t field : {version, kArtifactBytes, Hash64(contents)}) {
    AppendInteger(preamble, field);
  }
  AppendBlock(preamble, contents);
  return preamble;
}

void CheckArtifact(const std::filesystem::path& path) {
  const absl::StatusOr<Artifact> artifact = OpenArtifact(path);
  if (!artifact.ok()) return;
  for (const auto* targets : {&artifact->targets, &artifact->drafter_targets}) {
    for (const Artifact::Target& target : *targets) {
      if (target.weights.slices.size() != target.program.weights.size()) std::abort();
      for (const FileSlice& slice : target.weights.slices) CheckSlice(slice);
      CheckHost(target.program, target.weights).IgnoreError();
    }
  }
  ParseTextAssets(AsText(artifact->text_assets.bytes)).IgnoreError();
}

void Check(std::string_view input) {
  const CacheFolder cache = {EmptyFolder()};
  const std::filesystem::path path = cache.PathOf("program", "key");
  const char kind = input.empty() ? '\0' : input[0];
  if (kind >= '0' && kind <= '9') {
    WriteFile(path, Preamble(kind - '0', WithBlockSizes(input.substr(1))), kArtifactBytes);
  } else if (kind == 'P') {
    if (!cache.Put("program", "key", input.substr(1)).ok()) std::abort();
  } else {
    WriteFile(path, input);
  }
  CheckArtifact(path);
  CompileCache(cache.path).List().IgnoreError();
}

}  // namespace
}  // namespace lathe::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  lathe::fuzz::Check(lathe::AsText(std::as_bytes(std::span(data, size))));
  return 0;
}
