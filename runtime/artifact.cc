#include "runtime/artifact.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <string>
#include <utility>

#include "runtime/devices/cpu_device.h"
#include "runtime/devices/cpu_features.h"
#include "runtime/experts/layout.h"
#include "runtime/packer.h"
#include "runtime/program_io.h"
#include "runtime/weights.h"
#include "support/arithmetic.h"
#include "support/cancellation.h"
#include "support/hash.h"
#include "support/records.h"
#include "support/status.h"

namespace lathe {
namespace {

// The high bit and the line ending show up a transfer that treated the file as text.
constexpr std::string_view kMagic = "\x89LATHE\r\n";
// The magic, the version, the file's size, the checksum and the size of the contents.
constexpr int64_t kHeaderBytes = 40;
constexpr int64_t kWeightAlignment = MappedFile::kBlockBytes;
// Adds the table of variants. A file without them keeps the version that older releases read.
constexpr uint64_t kVariantsVersion = 2;
static_assert(kFormatVersion < kVariantsVersion);
// Stores streamed weights expert by expert, and a drafter. Likewise only for a file that has
// either.
constexpr uint64_t kLatestVersion = 3;

template <typename... Parts>
absl::Status Damaged(const Parts&... cause) {
  return absl::DataLossError(
      Cat("the file is damaged (", cause..., "); copy it again, or run `lathe compile` again"));
}

uint64_t VersionFor(std::span<const ArtifactPart> parts) {
  const auto needs_latest = [](const ArtifactPart& part) {
    return !part.programs[0].expert_layers.empty() || !part.drafter.empty();
  };
  if (std::ranges::any_of(parts, needs_latest)) return kLatestVersion;
  return parts[0].variant ? kVariantsVersion : kFormatVersion;
}

size_t ModelParts(std::span<const ArtifactPart> parts) {
  return std::ranges::count(parts, std::string(), &ArtifactPart::drafter);
}

// Whether the weight has a place of its own among the part's plain ones.
bool IsStoredPlainly(const ArtifactPart& part, size_t weight) {
  return !part.programs[0].weights[weight].streamed && !part.weights.borrowed.contains(weight);
}

int64_t WeightBytes(std::span<const ArtifactPart> parts) {
  int64_t total = 0;
  for (const ArtifactPart& part : parts) {
    const Program& program = part.programs[0];
    for (size_t i = 0; i < program.weights.size(); ++i) {
      if (IsStoredPlainly(part, i)) total += RoundUp(program.weights[i].bytes, kAlignment);
    }
    for (const ExpertLayer& layer : program.expert_layers) {
      total = RoundUp(total, kWeightAlignment) + layer.experts * ExpertLayout(program, layer).bytes;
    }
  }
  return total + kSlackBytes;
}

// For each weight of a later program, the first of the stored weights that is its source.
absl::StatusOr<std::vector<size_t>> FindSources(const Program& program, const Program& first) {
  std::vector<size_t> indexes;
  for (const Weight& weight : program.weights) {
    const int64_t matrices = MatricesOf(program, indexes.size());
    const auto stored = std::ranges::find_if(first.weights, [&](const Weight& candidate) {
      return candidate.source == weight.source && candidate.bytes == weight.source_bytes &&
             candidate.streamed == weight.streamed &&
             MatricesOf(first, &candidate - first.weights.data()) == matrices;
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

std::string Contents(std::span<const ArtifactPart> parts, std::string_view text_assets) {
  std::string contents;
  AppendBlock(contents, text_assets);
  if (VersionFor(parts) >= kVariantsVersion) {
    AppendInteger(contents, parts[0].variant ? ModelParts(parts) : 0);
  }
  for (const auto& [programs, weights, packer, variant, drafter] : parts) {
    if (!drafter.empty()) {
      AppendBlock(contents, drafter);
      AppendInteger(contents, weights.borrowed.size());
      for (const auto& [own, lender] : weights.borrowed) {
        AppendInteger(contents, own);
        AppendInteger(contents, lender);
      }
    }
    if (variant) {
      AppendBlock(contents, variant->precision);
      AppendInteger(contents, std::bit_cast<uint64_t>(variant->kl.value_or(-1.0)));
      AppendBlock(contents, variant->kernel);
    }
    AppendInteger(contents, programs.size());
    for (const Program& program : programs) AppendBlock(contents, SerializeProgram(program));
  }
  const bool no_drafter = VersionFor(parts) == kLatestVersion && parts.back().drafter.empty();
  if (no_drafter) AppendBlock(contents, "");
  contents.resize(RoundUp(kHeaderBytes + std::ssize(contents), kWeightAlignment) - kHeaderBytes);
  return contents;
}

// All that comes before the weights.
std::string Preamble(std::span<const ArtifactPart> parts, std::string_view text_assets) {
  const std::string contents = Contents(parts, text_assets);
  std::string preamble(kMagic);
  AppendInteger(preamble, VersionFor(parts));
  AppendInteger(preamble, kHeaderBytes + contents.size() + WeightBytes(parts));
  AppendInteger(preamble, Hash64(contents));
  AppendBlock(preamble, contents);
  return preamble;
}

// Leaves `file` at the rest of the header.
absl::StatusOr<uint64_t> TakeVersion(RecordReader& file) {
  if (file.Take(kMagic.size()) != kMagic) {
    return Invalid("not a .lathe artifact; make one with `lathe compile`");
  }
  const uint64_t version = file.TakeInteger();
  if (!file.ok() || (version >= kFormatVersion && version <= kLatestVersion)) return version;
  return absl::FailedPreconditionError(
      Cat("the artifact has format version ", version, " and this lathe reads versions ",
          kFormatVersion, " to ", kLatestVersion, "; ",
          version > kLatestVersion ? "upgrade lathe, or " : "", "run `lathe compile` again"));
}

// Verifies the header, and returns the contents. It leaves `file` at the weights.
absl::StatusOr<std::string_view> TakeContents(RecordReader& file, uint64_t actual_size) {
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

Variant TakeVariant(RecordReader& contents) {
  Variant variant = {std::string(contents.TakeBlock())};
  const auto kl = std::bit_cast<double>(contents.TakeInteger());
  if (kl >= 0 && std::isfinite(kl)) variant.kl = kl;
  variant.kernel = contents.TakeBlock();
  return variant;
}

// By index, the weights of a drafter's first program that lie among the model's.
using Loans = std::map<size_t, FileSlice>;

absl::StatusOr<Loans> TakeLoans(RecordReader& contents, const Artifact::Target& model) {
  Loans loans;
  for (uint64_t count = contents.TakeInteger(); count > 0; --count) {
    const uint64_t own = contents.TakeInteger();
    const uint64_t lender = contents.TakeInteger();
    if (!contents.ok() || lender >= model.weights.slices.size())
      return Damaged("its drafter shares a weight that the model lacks");
    loans[own] = model.weights.slices[lender];
  }
  return loans;
}

absl::StatusOr<WeightSources> TakeWeights(const std::shared_ptr<const MappedFile>& file,
                                          const Program& program, const Loans& loans,
                                          RecordReader& rest) {
  WeightSources stored = {std::vector<FileSlice>(program.weights.size()), /*loaded=*/true};
  for (size_t i = 0; i < program.weights.size(); ++i) {
    const Weight& weight = program.weights[i];
    if (weight.streamed) continue;
    if (const auto loan = loans.find(i); loan != loans.end()) {
      if (std::ssize(loan->second.bytes) != weight.bytes)
        return Damaged("the model's ", weight.source, " has another size than its drafter's");
      stored.slices[i] = loan->second;
      continue;
    }
    const std::string_view padded = rest.Take(RoundUp(weight.bytes, kAlignment));
    if (!rest.ok()) return Damaged("weight ", weight.source, " lies past the end");
    stored.slices[i] = {file, AsBytes(padded).first(weight.bytes)};
  }
  for (const ExpertLayer& layer : program.expert_layers) {
    const ExpertLayout layout(program, layer);
    const int64_t offset = AsBytes(rest.Take(0)).data() - file->bytes().data();
    rest.Take(RoundUp(offset, kWeightAlignment) - offset);
    const Bytes experts = AsBytes(rest.Take(CappedProduct(layer.experts, layout.bytes)));
    if (!rest.ok()) return Damaged("the experts of layer ", layer.layer, " lie past the end");
    for (size_t i = 0; i < layer.weights.size(); ++i) {
      const int64_t index = layer.weights[i];
      const int64_t reach =
          (layer.experts - 1) * layout.bytes + program.weights[index].bytes / layer.experts;
      stored.slices[index] = {file, experts.subspan(layout.offsets[i], reach)};
      stored.strides[index] = layout.bytes;
    }
  }
  return stored;
}

// Takes one part's programs from `contents`, and its weights from `rest`.
absl::StatusOr<std::vector<Artifact::Target>> TakePart(
    const std::shared_ptr<const MappedFile>& file, RecordReader& contents, RecordReader& rest,
    const Loans& loans = {}) {
  std::vector<Artifact::Target> targets;
  for (uint64_t programs = contents.TakeInteger(); programs > 0; --programs) {
    absl::StatusOr<Program> program = ParseProgram(contents.TakeBlock());
    if (!program.ok()) return Damaged(program.status().message());
    targets.push_back({*std::move(program)});
  }
  if (!contents.ok() || targets.empty()) return Damaged("it holds no program");

  const Program& first = targets.front().program;
  WeightSources& stored = targets.front().weights;
  ASSIGN_OR_RETURN(stored, TakeWeights(file, first, loans, rest));
  for (Artifact::Target& later : std::span(targets).subspan(1)) {
    const absl::StatusOr<std::vector<size_t>> sources = FindSources(later.program, first);
    if (!sources.ok()) return Damaged(sources.status().message());
    for (const size_t index : *sources) {
      if (first.weights[index].streamed) {
        later.weights.strides[later.weights.slices.size()] = stored.strides.at(index);
      }
      later.weights.slices.push_back(stored.slices[index]);
    }
  }
  return targets;
}

absl::StatusOr<Artifact> Parse(const std::shared_ptr<const MappedFile>& file) {
  RecordReader whole(AsText(file->bytes()));
  ASSIGN_OR_RETURN(const uint64_t version, TakeVersion(whole));
  ASSIGN_OR_RETURN(const std::string_view checked, TakeContents(whole, file->bytes().size()));
  RecordReader contents(checked);
  Artifact artifact;
  artifact.text_assets = {file, AsBytes(contents.TakeBlock())};

  const uint64_t variants = version >= kVariantsVersion ? contents.TakeInteger() : 0;
  if (version == kVariantsVersion && variants == 0) return Damaged("it holds no program");
  for (uint64_t part = 0; part < std::max<uint64_t>(variants, 1); ++part) {
    if (variants > 0) artifact.variants.push_back(TakeVariant(contents));
    ASSIGN_OR_RETURN(std::vector<Artifact::Target> targets, TakePart(file, contents, whole));
    for (Artifact::Target& target : targets) {
      target.variant = part;
      artifact.targets.push_back(std::move(target));
    }
  }
  if (version == kLatestVersion) artifact.drafter = contents.TakeBlock();
  if (artifact.drafter.empty()) return artifact;
  ASSIGN_OR_RETURN(const Loans loans, TakeLoans(contents, artifact.targets[0]));
  ASSIGN_OR_RETURN(artifact.drafter_targets, TakePart(file, contents, whole, loans));
  return artifact;
}

const Program& PackerOf(const ArtifactPart& part) {
  return part.packer ? *part.packer : part.programs.front();
}

absl::Status Check(const ArtifactPart& part) {
  if (part.programs.empty()) return Invalid("an artifact needs at least one program");
  for (const Program& program : part.programs) RETURN_IF_ERROR(CheckProgram(program));
  for (const Program& later : std::span(part.programs).subspan(1)) {
    RETURN_IF_ERROR(FindSources(later, part.programs.front()).status());
  }
  const Program& packer = PackerOf(part);
  if (ArchitectureOf(packer.cpu_features) != HostArchitecture()) {
    return Invalid("the code for ", packer.target, " cannot pack weights on this machine");
  }
  return CheckSources(packer, part.weights);
}

absl::Status AppendWeights(const ArtifactPart& part, int threads, AtomicFile& file) {
  const Program& packer = PackerOf(part);
  ASSIGN_OR_RETURN(const auto device, CpuDevice::Open(packer.code, threads));
  const auto append = [&file](Bytes bytes) {
    RETURN_IF_ERROR(CheckCancelled());
    return file.Append(bytes);
  };
  const auto pad_to = [&](int64_t end) {
    return append(AsBytes(std::string(end - file.size(), '\0')));
  };
  PackingRoom room;
  for (size_t i = 0; i < packer.weights.size(); ++i) {
    if (!IsStoredPlainly(part, i)) continue;
    RETURN_IF_ERROR(Packer(packer, part.weights, i).Stream(*device, room, append));
    RETURN_IF_ERROR(pad_to(RoundUp(file.size(), kAlignment)));
  }
  for (const ExpertLayer& layer : packer.expert_layers) {
    const ExpertLayout layout(packer, layer);
    const int64_t start = RoundUp(file.size(), kWeightAlignment);
    for (int64_t expert = 0; expert < layer.experts; ++expert) {
      for (size_t i = 0; i < layer.weights.size(); ++i) {
        RETURN_IF_ERROR(pad_to(start + expert * layout.bytes + layout.offsets[i]));
        const Packer matrix(packer, part.weights, layer.weights[i], expert);
        RETURN_IF_ERROR(matrix.Stream(*device, room, append));
      }
    }
    RETURN_IF_ERROR(pad_to(start + layer.experts * layout.bytes));
  }
  return absl::OkStatus();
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

int64_t ArtifactBytes(std::span<const ArtifactPart> parts, std::string_view text_assets) {
  return kHeaderBytes + std::ssize(Contents(parts, text_assets)) + WeightBytes(parts);
}

absl::Status WriteArtifact(const std::filesystem::path& path, std::span<const ArtifactPart> parts,
                           std::string_view text_assets, int threads) {
  const size_t models = ModelParts(parts);
  if (models == 0) return Invalid("an artifact needs at least one program");
  for (const ArtifactPart& part : parts) {
    const bool drafts = !part.drafter.empty();
    if (drafts && &part != &parts.back()) return Invalid("only the last part can be a drafter");
    if (!drafts && models > 1 && !part.variant)
      return Invalid("each of several parts needs a variant");
    RETURN_IF_ERROR(Check(part));
  }
  ASSIGN_OR_RETURN(const ThreadCount chosen, ChooseThreadCount(threads));
  ASSIGN_OR_RETURN(AtomicFile file, AtomicFile::Create(path));
  RETURN_IF_ERROR(file.Append(AsBytes(Preamble(parts, text_assets))));
  for (const ArtifactPart& part : parts) RETURN_IF_ERROR(AppendWeights(part, chosen.count, file));
  RETURN_IF_ERROR(file.Append(AsBytes(std::string(kSlackBytes, '\0'))));
  return file.Commit();
}

}  // namespace lathe
