#include "runtime/artifact.h"

#include <algorithm>
#include <string>
#include <utility>

#include "runtime/devices/cpu_device.h"
#include "runtime/devices/cpu_features.h"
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

// For each weight of a later program, the first of the stored weights that is its source.
absl::StatusOr<std::vector<size_t>> FindSources(const Program& program, const Program& first) {
  std::vector<size_t> indexes;
  for (const Weight& weight : program.weights) {
    const auto stored = std::ranges::find_if(first.weights, [&](const Weight& candidate) {
      return candidate.source == weight.source && candidate.bytes == weight.source_bytes;
    });
    if (stored == first.weights.end()) {
      return Invalid("the program for ", program.target, " reads tensor ", weight.source, " as ",
                     weight.source_bytes, " bytes, which the one for ", first.target,
                     " does not store");
    }
    indexes.push_back(stored - first.weights.begin());
  }
  return indexes;
}

// All that comes before the weights.
std::string Preamble(std::span<const Program> programs, std::string_view text_assets) {
  std::string contents;
  AppendBlock(contents, text_assets);
  AppendInteger(contents, programs.size());
  for (const Program& program : programs) AppendBlock(contents, SerializeProgram(program));
  contents.resize(RoundUp(kHeaderBytes + std::ssize(contents), kWeightAlignment) - kHeaderBytes);

  std::string preamble(kMagic);
  AppendInteger(preamble, kFormatVersion);
  AppendInteger(preamble, kHeaderBytes + contents.size() + WeightBytes(programs[0]));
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

  for (uint64_t programs = contents.TakeInteger(); programs > 0; --programs) {
    absl::StatusOr<Program> program = ParseProgram(contents.TakeBlock());
    if (!program.ok()) return Damaged(program.status().message());
    artifact.targets.push_back({*std::move(program)});
  }
  if (!contents.ok() || artifact.targets.empty()) return Damaged("it holds no program");

  auto& [first, stored] = artifact.targets.front();
  stored.loaded = true;
  for (const Weight& weight : first.weights) {
    const std::string_view padded = whole.Take(RoundUp(weight.bytes, kAlignment));
    if (!whole.ok()) return Damaged("weight ", weight.source, " lies past the end");
    stored.slices.push_back({file, AsBytes(padded).first(weight.bytes)});
  }
  for (auto& [program, weights] : std::span(artifact.targets).subspan(1)) {
    const absl::StatusOr<std::vector<size_t>> sources = FindSources(program, first);
    if (!sources.ok()) return Damaged(sources.status().message());
    for (const size_t index : *sources) weights.slices.push_back(stored.slices[index]);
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

absl::Status WriteArtifact(const std::filesystem::path& path, std::span<const Program> programs,
                           const WeightSources& weights, std::string_view text_assets, int threads,
                           const Program* packer) {
  if (programs.empty()) return Invalid("an artifact needs at least one program");
  for (const Program& program : programs) RETURN_IF_ERROR(CheckProgram(program));
  for (const Program& later : programs.subspan(1)) {
    RETURN_IF_ERROR(FindSources(later, programs.front()).status());
  }
  const Program& program = packer != nullptr ? *packer : programs.front();
  if (ArchitectureOf(program.cpu_features) != HostArchitecture()) {
    return Invalid("the code for ", program.target, " cannot pack weights on this machine");
  }
  RETURN_IF_ERROR(CheckSources(program, weights));
  ASSIGN_OR_RETURN(const ThreadCount chosen, ChooseThreadCount(threads));
  ASSIGN_OR_RETURN(const auto device, CpuDevice::Open(program.code, chosen.count));
  ASSIGN_OR_RETURN(AtomicFile file, AtomicFile::Create(path));
  const auto append = [&file](Bytes bytes) { return file.Append(bytes); };
  const auto pad = [&](int64_t bytes) { return append(AsBytes(std::string(bytes, '\0'))); };

  RETURN_IF_ERROR(append(AsBytes(Preamble(programs, text_assets))));
  for (size_t i = 0; i < program.weights.size(); ++i) {
    RETURN_IF_ERROR(StreamWeight(program, weights, i, *device, append));
    RETURN_IF_ERROR(pad(RoundUp(file.size(), kAlignment) - file.size()));
  }
  RETURN_IF_ERROR(pad(kSlackBytes));
  return file.Commit();
}

}  // namespace lathe
