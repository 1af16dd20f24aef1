// Writes .lathe files.
#include <algorithm>
#include <bit>
#include <string>

#include "runtime/artifact.h"
#include "runtime/artifact_format.h"
#include "runtime/devices/cpu_device.h"
#include "runtime/devices/cpu_features.h"
#include "runtime/experts/layout.h"
#include "runtime/packer.h"
#include "runtime/weights.h"
#include "support/arithmetic.h"
#include "support/cancellation.h"
#include "support/hash.h"
#include "support/records.h"
#include "support/status.h"

namespace lathe {
namespace {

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
  contents.resize(RoundUp(kArtifactHeaderBytes + std::ssize(contents), kWeightAlignment) -
                  kArtifactHeaderBytes);
  return contents;
}

// All that comes before the weights.
std::string Preamble(std::span<const ArtifactPart> parts, std::string_view text_assets) {
  const std::string contents = Contents(parts, text_assets);
  std::string preamble(kArtifactMagic);
  AppendInteger(preamble, VersionFor(parts));
  AppendInteger(preamble, kArtifactHeaderBytes + contents.size() + WeightBytes(parts));
  AppendInteger(preamble, Hash64(contents));
  AppendBlock(preamble, contents);
  return preamble;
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

int64_t ArtifactBytes(std::span<const ArtifactPart> parts, std::string_view text_assets) {
  return kArtifactHeaderBytes + std::ssize(Contents(parts, text_assets)) + WeightBytes(parts);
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
