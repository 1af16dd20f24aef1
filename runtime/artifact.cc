// Reads .lathe files.
#include "runtime/artifact.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <string>
#include <utility>

#include "runtime/artifact_format.h"
#include "runtime/experts/layout.h"
#include "runtime/packer.h"
#include "support/arithmetic.h"
#include "support/hash.h"
#include "support/records.h"
#include "support/status.h"

namespace lathe {
namespace {

template <typename... Parts>
absl::Status Damaged(const Parts&... cause) {
  return absl::DataLossError(
      Cat("the file is damaged (", cause..., "); copy it again, or run `lathe compile` again"));
}

// Leaves `file` at the rest of the header.
absl::StatusOr<uint64_t> TakeVersion(RecordReader& file) {
  if (file.Take(kArtifactMagic.size()) != kArtifactMagic) {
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

}  // namespace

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

bool IsArtifact(const std::filesystem::path& path) {
  const auto file = MappedFile::Open(path);
  return file.ok() && AsText((*file)->bytes()).starts_with(kArtifactMagic);
}

absl::StatusOr<Artifact> OpenArtifact(const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(const auto file, MappedFile::Open(path));
  RETURN_IF_ERROR(RefuseLfsPointer(AsText(file->bytes()), path.native()));
  absl::StatusOr<Artifact> artifact = Parse(file);
  RETURN_IF_ERROR(WithContext(artifact.status(), path));
  return artifact;
}

}  // namespace lathe
