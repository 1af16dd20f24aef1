// Main memory that takes one expert as its files hold it, on its way to a slot.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "runtime/device_set.h"
#include "runtime/experts/layout.h"
#include "runtime/experts/reader.h"
#include "runtime/packer.h"

namespace lathe {

class Tray {
 public:
  // Gives `job` the fewest reads that bring in all that the expert is made of, and returns the room
  // that they take. With no `memory`, it only measures.
  int64_t Plan(const Program& program, const WeightSources& sources, const ExpertLayer& layer,
               int64_t expert);

  // Whether the reads leave just what a slot would hold, as they do from an artifact.
  bool HoldsAsLoaded(const ExpertLayout& layout) const;
  // Once the job is done, fills a slot.
  absl::Status Pack(const ExpertLayout& layout, DeviceSet::Place slot, DeviceSet& devices,
                    PackingRoom& room) const;

  std::byte* memory = nullptr;  // At the start of a block.
  Reader::Job job;

 private:
  const std::byte* Locate(Bytes source) const;

  std::vector<Packer> matrices_;
};

}  // namespace lathe
