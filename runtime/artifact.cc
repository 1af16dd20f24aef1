#include "runtime/artifact.h"

#include <algorithm>
#include <optional>
#include <string>
#include <utility>

#include "runtime/devices/cpu_device.h"
#include "runtime/devices/cpu_features.h"
#include "runtime/memory.h"
#include "runtime/program_io.h"
#include "runtime/weights.h"
#include "support/arithmetic.h"
#include "support/hash.h"
#include "support/records.h"
#include "support/status.h"

namespace lathe {
namespace {

// The high bit and the line ending show up a transfer that treated the file as text.
constexpr std::string_view kMagic = "\x89LATHE\r\n";
// The magic, the version, the file's size, the checksum and the size of the contents.
constexpr int64_t kHeaderBytes = 40;
constexpr int64_t kWeightAlignment = 4096;

template <typename... Parts>
absl::Status Damaged(const Parts&... cause) {
  return absl::DataLossError(
      Cat("the file is damaged (", cause..., "); copy it again, or run `lathe compile` again"));
}

int64_t WeightBytes(const Program& program) {
  int64_t total = 0;
  for (const Weight& weight : program.weights) total += RoundUp(weight.bytes, kAlignment);
  return total + kSlackBytes;
}

// All that comes before the weights.
std::string Preamble(const Program& program, std::string_view text_assets) {
  std::string contents;
  AppendBlock(contents, text_assets);
  AppendInteger(contents, 1);  // Programs.
  AppendBlock(contents, SerializeProgram(program));
  AppendInteger(contents, 0);  // Where its weights start, among all weights.
  contents.resize(RoundUp(kHeaderBytes + std::ssize(contents), kWeightAlignment) - kHeaderBytes);

  std::string preamble(kMagic);
  AppendInteger(preamble, kFormatVersion);
  AppendInteger(preamble, kHeaderBytes + contents.size() + WeightBytes(program));
  AppendInteger(preamble, Hash64(contents));
  AppendBlock(preamble, contents);
  return preamble;
}

// Verifies the header, and returns the contents. It leaves `file` at the weights.
absl::StatusOr<std::string_view> TakeContents(RecordReader& file) {
  const uint64_t actual_size = file.rest().size();
  if (file.Take(kMagic.size()) != kMagic) {
    return Invalid("not a .lathe artifact; make one with `lathe compile`");
  }
  const uint64_t version = file.TakeInteger();
  if (file.ok() && version != kFormatVersion) {
    return absl::FailedPreconditionError(Cat("the artifact has format version ", version,
                                             " and this lathe reads version ", kFormatVersion, "; ",
                                             version > kFormatVersion ? "upgrade lathe, or " : "",
                                             "run `lathe compile` again"));
  }
  const uint64_t size = file.TakeInteger();
  const uint64_t checksum = file.TakeInteger();
  if (!file.ok()) return Damaged("truncated in its header");
  if (size != actual_size) {
    return Damaged(actual_size < size ? "truncated: " : "too long: ", actual_size,
                   " bytes where there should be ", size);
  }
  const std::string_view contents = file.TakeBlock();
  if (!file.ok() || Hash64(contents) != checksum) return Damaged("wrong checksum");
  return contents;
}

absl::StatusOr<Artifact> Parse(const std::shared_ptr<const MappedFile>& file) {
  RecordReader whole(AsText(file->bytes()));
  ASSIGN_OR_RETURN(const std::string_view checked, TakeContents(whole));
  RecordReader contents(checked);
  Artifact artifact;
  artifact.text_assets = {file, AsBytes(contents.TakeBlock())};

  std::optional<uint64_t> weights_start;
  for (uint64_t programs = contents.TakeInteger(); programs > 0; --programs) {
    absl::StatusOr<Program> program = ParseProgram(contents.TakeBlock());
    if (!program.ok()) return Damaged(program.status().message());
    const uint64_t start = contents.TakeInteger();
    const bool runs_here = HostLacks(program->cpu_features).empty();
    if (runs_here || !weights_start) {
      artifact.program = *std::move(program);
      weights_start = start;
    }
    if (runs_here) break;
  }
  if (!contents.ok() || !weights_start) return Damaged("it holds no program");

  whole.Take(*weights_start);
  artifact.weights.loaded = true;
  for (const Weight& weight : artifact.program.weights) {
    const std::string_view padded = whole.Take(RoundUp(weight.bytes, kAlignment));
    if (!whole.ok()) return Damaged("weight ", weight.source, " lies past the end");
    artifact.weights.slices.push_back({file, AsBytes(padded).first(weight.bytes)});
  }
  return artifact;
}

}  // namespace

bool IsArtifact(const std::filesystem::path& path) {
  const auto file = MappedFile::Open(path);
  return file.ok() && AsText((*file)->bytes()).starts_with(kMagic);
}

absl::StatusOr<Artifact> OpenArtifact(const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(const auto file, MappedFile::Open(path));
  RETURN_IF_ERROR(RefuseLfsPointer(AsText(file->bytes()), path.native()));
  absl::StatusOr<Artifact> artifact = Parse(file);
  RETURN_IF_ERROR(WithContext(artifact.status(), path));
  return artifact;
}

absl::Status WriteArtifact(const std::filesystem::path& path, const Program& program,
                           const WeightSources& weights, std::string_view text_assets,
                           int threads) {
  RETURN_IF_ERROR(CheckProgram(program));
  RETURN_IF_ERROR(CheckSources(program, weights));
  ASSIGN_OR_RETURN(const ThreadCount chosen, ChooseThreadCount(threads));
  ASSIGN_OR_RETURN(CpuDevice device, CpuDevice::Create(program, chosen.count));
  ASSIGN_OR_RETURN(AtomicFile file, AtomicFile::Create(path));
  const auto append = [&file](Bytes bytes) { return file.Append(bytes); };
  const auto pad = [&](int64_t bytes) { return append(AsBytes(std::string(bytes, '\0'))); };

  RETURN_IF_ERROR(append(AsBytes(Preamble(program, text_assets))));
  for (size_t i = 0; i < program.weights.size(); ++i) {
    RETURN_IF_ERROR(StreamWeight(program, weights, i, device, append));
    RETURN_IF_ERROR(pad(RoundUp(file.size(), kAlignment) - file.size()));
  }
  RETURN_IF_ERROR(pad(kSlackBytes));
  return file.Commit();
}

}  // namespace lathe
