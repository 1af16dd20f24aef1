#include "runtime/experts/tray.h"

#include <algorithm>
#include <optional>

#include "support/arithmetic.h"
#include "support/status.h"

namespace lathe {

int64_t Tray::Plan(const Program& program, const WeightSources& sources, const ExpertLayer& layer,
                   int64_t expert) {
  constexpr int64_t kBlock = MappedFile::kBlockBytes;
  matrices_.clear();
  std::vector<Reader::Read> extents;
  for (const int64_t weight : layer.weights) {
    for (const auto& [file, bytes] :
         matrices_.emplace_back(program, sources, weight, expert).Extents()) {
      if (!file) continue;  // It lies in memory.
      const int64_t lead = (bytes.data() - file->bytes().data()) % kBlock;
      extents.push_back({file.get(), Bytes(bytes.data() - lead, bytes.size() + lead)});
    }
  }
  // Neighbours, such as the halves of a fused gate and up, become one read.
  std::ranges::sort(extents, {}, [](const Reader::Read& read) { return read.from.data(); });
  job.reads.clear();
  for (const Reader::Read& extent : extents) {
    if (!job.reads.empty() && job.reads.back().file == extent.file) {
      Bytes& last = job.reads.back().from;
      if (const int64_t lead = extent.from.data() - last.data();
          lead <= RoundUp(std::ssize(last), kBlock)) {
        last = Bytes(last.data(), std::max(last.size(), lead + extent.from.size()));
        continue;
      }
    }
    job.reads.push_back(extent);
  }
  int64_t room = 0;
  for (Reader::Read& read : job.reads) {
    if (memory != nullptr) read.to = memory + room;
    room += RoundUp(std::ssize(read.from), kBlock);
  }
  return room;
}

bool Tray::HoldsAsLoaded(const ExpertLayout& layout) const {
  for (size_t i = 0; i < matrices_.size(); ++i) {
    const std::optional<FileSlice> ready = matrices_[i].Ready();
    if (!ready || Locate(ready->bytes) != memory + layout.offsets[i]) return false;
  }
  return true;
}

absl::Status Tray::Pack(const ExpertLayout& layout, DeviceSet::Place slot, DeviceSet& devices,
                        PackingRoom& room) const {
  const auto locate = [this](Bytes source) { return Locate(source); };
  const Locator copies = locate;
  for (size_t i = 0; i < matrices_.size(); ++i) {
    const DeviceAddress to = slot.address + layout.offsets[i];
    RETURN_IF_ERROR(slot.device == 0 ? matrices_[i].Fill(to, devices.cpu(), room, copies)
                                     : matrices_[i].Upload(devices[slot.device], to, devices.cpu(),
                                                           room, copies));
  }
  return absl::OkStatus();
}

const std::byte* Tray::Locate(Bytes source) const {
  for (const Reader::Read& read : job.reads) {
    const uint64_t offset = AddressOf(source.data()) - AddressOf(read.from.data());
    if (offset < read.from.size()) return read.to + offset;
  }
  return source.data();
}

}  // namespace lathe
