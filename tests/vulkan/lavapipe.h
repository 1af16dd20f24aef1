// Lavapipe behind stand_in.cc. A test during which the validation layer speaks fails.
#pragma once

#include <filesystem>
#include <string>

#include "runtime/devices/device.h"

namespace lathe {

struct Lavapipe {
  // Sets the environment.
  void Use() const;
  absl::StatusOr<std::unique_ptr<Device>> operator()() const;

  bool conda = false;  // Else Debian's.
  int subgroup = 8;
  std::string faults;
};

// The running test's own, which is empty at its start.
std::filesystem::path PipelineFolder();

// How often the running test has put this line in the stand-in's log.
int Logged(const std::string& line);

// What the validation layer has said, which then no longer fails the test.
std::string TakeValidationMessages();

}  // namespace lathe
