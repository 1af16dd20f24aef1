#include "runtime/verify/written.h"

#include <cstring>

#include "runtime/kv_cache.h"
#include "runtime/workspace.h"
#include "support/status.h"
#include "support/unaligned.h"

namespace lathe {
namespace {

using enum Binding::Kind;

int64_t DeviceOf(const WatchedLaunch& at) { return at.program.kernels[at.launch.kernel].device; }

std::vector<DeviceAddress> PagesOf(const WatchedLaunch& at, const Binding& binding) {
  const auto [sequence, begin, end, extension] = at.chunk.parts.front();
  const Pool pool = at.program.caches[binding.value].pool;
  const auto address = [&](const Page* page) {
    return page->addresses[DeviceOf(at)] + at.workspace.Resolve(DeviceOf(at), binding);
  };
  if (pool == Pool::kState) return {address(sequence->next_state)};
  std::vector<DeviceAddress> pages;
  for (int64_t i = begin / kPagePositions; i * kPagePositions < end; ++i) {
    pages.push_back(address((pool == Pool::kRing ? sequence->ring : sequence->pages)[i]));
  }
  return pages;
}

std::vector<float> CachedRow(const CacheRegion& cache, Bytes page, int64_t slot) {
  const int64_t head_bytes = cache.bytes / cache.heads;
  std::vector<float> row;
  for (int64_t head = 0; head < cache.heads; ++head) {
    const Bytes own = page.subspan(head * head_bytes, head_bytes);
    for (int64_t i = 0; i < cache.head_size; ++i) {
      const int64_t index = cache.pool == Pool::kState ? i
                            : cache.keys               ? i * kPagePositions + slot
                                                       : slot * cache.head_size + i;
      row.push_back(cache.int8
                        ? At<int8_t>(own, index) * At<float>(own.last(4 * kPagePositions), slot)
                    : cache.f16 ? FromF16(At<uint16_t>(own, index))
                                : At<float>(own, index));
    }
  }
  return row;
}

absl::StatusOr<Written> ReadCache(const WatchedLaunch& at, const Binding& binding) {
  const CacheRegion& cache = at.program.caches[binding.value];
  Written written;
  for (const DeviceAddress page : PagesOf(at, binding)) {
    RETURN_IF_ERROR(at.device.Download(written.pages.emplace_back(cache.bytes), page));
  }
  std::span positions = at.chunk.positions;
  if (cache.pool == Pool::kState) positions = positions.last(1);
  for (const int32_t position : positions) {
    const int64_t page = position / kPagePositions - positions.front() / kPagePositions;
    written.rows[position] = CachedRow(cache, written.pages[page], position % kPagePositions);
  }
  return written;
}

// Where a row's values lie in its buffer: `runs` runs of `length`, `step` apart.
struct RowLayout {
  RowLayout(const WatchedLaunch& at, const Binding& binding, int64_t row)
      : length(binding.written), step(binding.stride / 4) {
    if (binding.kind == kScores) {
      runs = binding.written;
      length = at.chunk.positions[row] + 1;
      step = at.workspace.shape().span;
    }
    start = row * runs * step;
  }

  int64_t runs = 1;
  int64_t length;
  int64_t step;
  int64_t start;
};

}  // namespace

absl::StatusOr<Written> Written::Read(const WatchedLaunch& at, const Binding& binding) {
  if (binding.kind == kCache) return ReadCache(at, binding);
  const RowLayout first(at, binding, 0);
  std::vector<std::byte> bytes(4 * at.chunk.rows() * first.runs * first.step);
  RETURN_IF_ERROR(at.device.Download(bytes, at.workspace.Resolve(DeviceOf(at), binding)));
  Written written;
  for (int64_t row = 0; row < at.chunk.rows(); ++row) {
    const int32_t position = at.chunk.positions[row];
    if (position < at.program.kernels[at.launch.kernel].cost.idle_positions) continue;
    const auto [runs, length, step, start] = RowLayout(at, binding, row);
    std::vector<float>& values = written.rows[position];
    values.resize(runs * length);
    for (int64_t run = 0; run < runs; ++run) {
      std::memcpy(&values[run * length], &bytes[4 * (start + run * step)], 4 * length);
    }
    if (binding.kind == kChoices) values = {static_cast<float>(At<int32_t>(bytes, row))};
  }
  return written;
}

void Written::Replace(const WatchedLaunch& at, const Binding& binding) const {
  if (binding.kind == kCache) {
    auto page = pages.begin();
    for (const DeviceAddress to : PagesOf(at, binding)) std::ranges::copy(*page++, PointerTo(to));
    return;
  }
  std::byte* const buffer = PointerTo(at.workspace.Resolve(0, binding));
  for (int64_t row = 0; row < at.chunk.rows(); ++row) {
    const auto found = rows.find(at.chunk.positions[row]);
    if (found == rows.end()) continue;
    const auto [runs, length, step, start] = RowLayout(at, binding, row);
    for (int64_t run = 0; run < runs; ++run) {
      std::memcpy(buffer + 4 * (start + run * step), &found->second[run * length], 4 * length);
    }
  }
}

}  // namespace lathe
