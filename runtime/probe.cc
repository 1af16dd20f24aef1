#include "runtime/probe.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <random>
#include <utility>

#include "support/arithmetic.h"
#include "support/status.h"

namespace lathe {
namespace {

// No multiple of any tile, and more than one of a matrix unit's. Twins are too slow for many more.
constexpr int64_t kPrefillRows = 19;
constexpr int64_t kFewRows = 3;          // Those of decode, and the wanted ones of prefill.
constexpr int64_t kNoisePeriod = 16381;  // A prime, so that no two rows are alike.

// The coarsest rounding allowed is to int8, with one scale for 32 activations. Its error is uniform
// in a step of 1/127 of their largest, which is at most sqrt(32) times their RMS. A sum of products
// keeps that ratio.
constexpr double kRoundingError = 1.633 / 127;  // sqrt(32 / 12)
// A gated activation multiplies two such sums, and a few rows may stray as far again.
constexpr double kTolerance = 4 * kRoundingError;

// The two largest of some 100,000 logits lie a fifth of their RMS apart on average, so rounding
// changes the choice in at most 3 * kRoundingError of all rows, or 4%. Without the logits, a near
// tie can be told from a fault only by how often it happens. Chance passes this limit less than
// once in 10,000 checks.
constexpr int64_t kLeastChoices = 6;  // Enough if they all agree.
constexpr int64_t kMostChoices = 24;
constexpr int64_t kMostNearTies = 6;

float FromF16(uint16_t bits) {
  const int exponent = bits >> 10 & 31;
  const int mantissa = bits & 1023;
  float size =
      std::ldexp(static_cast<float>(exponent > 0 ? mantissa + 1024 : 2 * mantissa), exponent - 25);
  if (exponent == 31) size = mantissa == 0 ? INFINITY : NAN;
  return bits >> 15 ? -size : size;
}

template <typename T>
T At(Bytes bytes, int64_t index) {
  T value;
  std::memcpy(&value, &bytes[index * sizeof(T)], sizeof(T));
  return value;
}

// Each row's error is judged against its RMS, and each value's against the largest, which shows a
// few wrong values in a wide row. Rounding errs as much in a row that happens to come out small, so
// no row counts as smaller than the average. Returns whether there was anything to compare with.
bool Judge(std::span<const float> found, std::span<const float> expected, size_t rows,
           std::string& fault) {
  std::vector<double> errors(rows);
  std::vector<double> sizes(rows);
  double average = 0;
  double largest = 0;
  double worst = 0;
  bool finite = true;
  for (size_t i = 0; i < expected.size(); ++i) {
    if (!std::isfinite(expected[i])) {
      finite = false;
      continue;
    }
    if (!std::isfinite(found[i])) {
      fault = "it gives NaN or infinity where its twin does not";
      return true;
    }
    const double size = std::abs(expected[i]);
    const double error = std::abs(double{found[i]} - expected[i]);
    errors[i * rows / expected.size()] += error * error;
    sizes[i * rows / expected.size()] += size * size;
    average += size * size / static_cast<double>(rows);
    largest = std::max(largest, size);
    worst = std::max(worst, error);
  }
  if (worst == 0) return finite && largest > 0;
  double ratio = worst / largest;
  for (size_t row = 0; row < rows; ++row) {
    ratio = std::max(ratio, std::sqrt(errors[row] / std::max(sizes[row], average)));
  }
  if (ratio > kTolerance) {
    fault = Cat("it differs from its twin by ", std::ceil(100 * ratio),
                "%, where rounding explains ", std::floor(100 * kTolerance), "%");
  }
  return finite;
}

absl::Status Run(Device& device, const Workspace& workspace, const Launch& launch,
                 const LoadedKernel& kernel) {
  std::vector<Dispatch> dispatches(kernel.stages.size());
  for (size_t i = 0; i < dispatches.size(); ++i) workspace.Bind(launch, kernel, i, dispatches[i]);
  ASSIGN_OR_RETURN(const std::unique_ptr<Recording> recording, device.Record(dispatches));
  absl::Status status = device.Launch(*recording);
  status.Update(device.Wait());
  return status;
}

}  // namespace

Probe::Probe(const Program& program, DeviceSet& devices, std::span<const DeviceAddress> weights)
    : program_(program),
      devices_(devices),
      cache_(program, devices, 3 * kPagePositions),
      workspace_(program, devices, weights) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): verdicts must be repeatable.
  for (int64_t i = 0; i < 3 * kNoisePeriod; ++i) {
    const uint32_t bits = random();
    // Either sign, and a size from 1/4 to 2.
    f16_noise_.push_back((bits & 0x83FF) | (13 + (bits >> 16) % 3) << 10);
    f32_noise_.push_back(FromF16(f16_noise_.back()));
  }
}

// Most rows are of a sequence that crosses from one page to the next. The rest are of a short one.
absl::Status Probe::Prepare(const Phase& phase) {
  const int64_t most = &phase == &program_.prefill
                           ? kPrefillRows
                           : std::clamp<int64_t>(program_.decode_rows, 1, kFewRows);
  const int64_t rows = std::min(most, program_.max_context);
  const int64_t second = (rows + 5) / 8;
  const std::array counts = {rows - second, second};
  const std::array ends = {kPagePositions + 1 + rows / 3, second + 2};
  Chunk chunk;
  for (size_t i = 0; i < sequences_.size(); ++i) {
    const int64_t end = std::min(ends[i], program_.max_context);
    RETURN_IF_ERROR(cache_.Reserve(sequences_[i], end));
    for (int64_t position = end - counts[i]; position < end; ++position) {
      chunk.Add({.token = static_cast<int32_t>((chunk.rows() + 1) * 7919 % program_.vocabulary),
                 .position = static_cast<int32_t>(position),
                 .sequence = &sequences_[i],
                 .wanted = (rows - 1 - chunk.rows()) % CeilDiv(rows, kFewRows) == 0});
    }
  }
  return workspace_.Prepare(phase, chunk, [] {});
}

void Probe::FindAreas(const Launch& launch, int64_t device) {
  using enum Binding::Kind;
  const auto& [phase, rows, result_rows, span] = workspace_.shape();
  const ChunkBuffers buffers(program_, *phase, rows, span, result_rows);
  filled_ = {{workspace_.Resolve(device, {kRows}), 1, buffers.row_bytes / 4},
             {workspace_.Resolve(device, {kScores}), 1, buffers.score_bytes / 4}};
  written_.clear();
  for (const Binding& binding : launch.bindings) {
    const DeviceAddress address = workspace_.Resolve(device, binding);
    const int64_t count = IsResult(binding) ? result_rows : workspace_.RowsOf(launch);
    if (IsResult(binding)) filled_.push_back({address, 1, buffers.result_bytes / 4});
    if (binding.kind == kChoices) {
      written_.push_back({address, count, 1, 1, Area::Type::kChoices});
    } else if ((binding.kind == kRows || binding.kind == kLogits) && binding.written > 0) {
      written_.push_back({address, count, binding.written, binding.stride / 4});
    }
    if (binding.kind != kCache) continue;
    for (const CacheRegion& region : program_.caches) {
      const CacheRegion::Place place = phase == &program_.prefill ? region.prefill : region.decode;
      if (place.device != device || place.offset != binding.value) continue;
      const int64_t width = region.bytes / (region.f16 ? 2 : 4);
      for (const CachedSequence& sequence : sequences_) {
        for (const Page* page : sequence.pages) {
          filled_.push_back({page->addresses[device] + place.offset, 1, width, width,
                             region.f16 ? Area::Type::kF16 : Area::Type::kF32, true});
          if (binding.written != 0) written_.push_back(filled_.back());
        }
      }
    }
  }
}

absl::Status Probe::Fill(Device& device, int64_t draw) {
  int64_t start = draw * 4999;
  for (const Area& area : filled_) {
    start = (start + 1237) % kNoisePeriod;
    const bool f16 = area.type == Area::Type::kF16;
    const Bytes noise = f16 ? std::as_bytes(std::span(f16_noise_).subspan(start, 2 * kNoisePeriod))
                            : std::as_bytes(std::span(f32_noise_).subspan(start, kNoisePeriod));
    const int64_t bytes = area.width * (f16 ? 2 : 4);
    if (bytes > 0) RETURN_IF_ERROR(Repeat(device, area.address, bytes, noise));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<Probe::Values>> Probe::Read(Device& device) {
  std::vector<Values> areas;
  for (const Area& area : written_) {
    std::vector<std::byte> bytes(area.rows * area.stride * (area.type == Area::Type::kF16 ? 2 : 4));
    RETURN_IF_ERROR(device.Download(bytes, area.address));
    Values& values = areas.emplace_back();
    for (int64_t row = 0; row < area.rows; ++row) {
      for (int64_t i = row * area.stride; i < row * area.stride + area.width; ++i) {
        values.push_back(area.type == Area::Type::kF32   ? At<float>(bytes, i)
                         : area.type == Area::Type::kF16 ? FromF16(At<uint16_t>(bytes, i))
                                                         : At<int32_t>(bytes, i));
      }
    }
  }
  return areas;
}

absl::StatusOr<Verdict> Probe::Compare(const Phase& phase, const Launch& launch,
                                       const LoadedKernel& kernel, const LoadedKernel& twin) {
  const int64_t index = program_.kernels[launch.kernel].device;
  Device& device = devices_[index];
  if (workspace_.shape().phase != &phase) RETURN_IF_ERROR(Prepare(phase));
  FindAreas(launch, index);

  Verdict verdict = {.conclusive = !written_.empty()};
  int64_t choices = 0;
  int64_t other_choices = 0;
  for (int64_t draw = 0;; ++draw) {
    RETURN_IF_ERROR(Fill(device, draw));
    ASSIGN_OR_RETURN(const std::vector<Values> before, Read(device));
    RETURN_IF_ERROR(Run(device, workspace_, launch, twin));
    ASSIGN_OR_RETURN(const std::vector<Values> expected, Read(device));
    RETURN_IF_ERROR(Fill(device, draw));
    if (const absl::Status ran = Run(device, workspace_, launch, kernel); !ran.ok()) {
      if (IsDeviceFault(ran)) return ran;
      return Verdict{Cat("it does not run: ", ran.message()), false};
    }
    ASSIGN_OR_RETURN(const std::vector<Values> found, Read(device));

    for (size_t i = 0; i < written_.size() && verdict.fault.empty(); ++i) {
      if (written_[i].type == Area::Type::kChoices) {
        for (size_t row = 0; row < found[i].size(); ++row, ++choices) {
          const float choice = found[i][row];
          if (expected[i][row] < 0) {
            verdict.conclusive = false;
          } else if (choice < 0 || choice >= static_cast<float>(program_.vocabulary)) {
            verdict.fault = "it gives NaN or no token where its twin chooses one";
          } else if (choice != expected[i][row] && ++other_choices > kMostNearTies) {
            verdict.fault = "it chooses other tokens than its twin more often than ties explain";
          }
        }
      } else if (!written_[i].cache) {
        verdict.conclusive &= Judge(found[i], expected[i], written_[i].rows, verdict.fault);
      } else {
        // The layout of a page is the compiler's secret, so this takes whatever either changed.
        Values ours;
        Values theirs;
        const size_t pages = sequences_[0].pages.size() + sequences_[1].pages.size();
        for (size_t page = i; page < i + pages; ++page) {
          for (size_t at = 0; at < before[page].size(); ++at) {
            if (found[page][at] == before[page][at] && expected[page][at] == before[page][at]) {
              continue;
            }
            ours.push_back(found[page][at]);
            theirs.push_back(expected[page][at]);
          }
        }
        verdict.conclusive &= Judge(ours, theirs, 1, verdict.fault);
        i += pages - 1;
      }
    }
    const int64_t enough = other_choices > 0 ? kMostChoices : kLeastChoices;
    if (!verdict.fault.empty() || choices == 0 || choices >= enough) return verdict;
  }
}

}  // namespace lathe
