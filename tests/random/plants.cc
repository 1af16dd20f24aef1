#include "tests/random/plants.h"

#include <algorithm>
#include <iostream>

#include "frontends/tensors.h"
#include "tests/random/guard.h"

namespace lathe {
namespace {

// In each matrix, the last `rows` rows get the last `columns` weights of the rows above them.
StoredTensor Misplaced(StoredTensor tensor, int64_t rows, int64_t columns) {
  const Format& format = *tensor.format;
  const int64_t height = tensor.shape[1];
  const int64_t row_bytes = format.Bytes(tensor.shape[2]);
  const int64_t part =
      std::min(row_bytes, format.Bytes(std::max<int64_t>(columns, format.block_values)));
  std::vector<std::byte> bytes(tensor.data.bytes.begin(), tensor.data.bytes.end());
  for (int64_t end = height; end <= tensor.shape[0] * height; end += height) {
    for (int64_t row = end; row > end - std::min(rows, height - 1); --row) {
      std::copy_n(&bytes[(row - 1) * row_bytes - part], part, &bytes[row * row_bytes - part]);
    }
  }
  tensor.data = InMemory(std::move(bytes));
  return tensor;
}

}  // namespace

absl::Status PlantWrongProducts(const Trial& trial, std::span<const int32_t> tokens) {
  for (const auto& [name, tensor] : trial.checkpoint().tensors) {
    // No token need look up a table's last row.
    if (tensor.shape.size() < 3 || tensor.shape[1] < 2 || name.ends_with("_embd.weight")) continue;
    for (const auto& [fault, rows, columns] :
         {std::tuple("lane", 1, tensor.shape[2]), std::tuple("tile", 8, int64_t{32})}) {
      Checkpoint damaged = trial.checkpoint();
      damaged.tensors[name] = Misplaced(tensor, rows, columns);
      ASSIGN_OR_RETURN(const auto engine, trial.StartSimply(damaged));
      ASSIGN_OR_RETURN(const Verification verification, trial.Compare(*engine, tokens));
      const Comparison& worst = verification.worst;
      if (worst.agrees()) return Invalid("a wrong ", fault, " in ", name, " goes unnoticed");
      std::cout << "planted " << fault << ": " << name << " errs by " << worst.error / worst.bound
                << " bounds\n";
    }
  }
  return absl::OkStatus();
}

absl::Status PlantOverruns(const Trial& trial) {
  const Program& program = trial.program();
  ASSIGN_OR_RETURN(const auto engine, trial.StartSimply(trial.checkpoint()));
  Guard guard(program);
  engine->set_watcher(std::bind_front(&Guard::Watch, &guard));
  // They reach the end of a page.
  const std::vector<int32_t> tokens(std::min(kPagePositions, program.max_context));
  const auto both_phases = [&] {
    RETURN_IF_ERROR(engine->Step({{{engine->NewSequence(), tokens}}}, nullptr));
    const Extension reply = {engine->NewSequence(), std::span(tokens).first(1), 1, true};
    return engine->Step({&reply, 1}, nullptr);
  };
  for (const std::string& kind :
       std::vector<std::string>{"source", "destination", "input", "output", "weight",
                                program.gpus.empty() ? "scratch" : "workspace", "page"}) {
    guard.Shorten(kind);
    const bool packs = kind == "source" || kind == "destination";
    const absl::Status status = packs ? guard.CheckLoads() : both_phases();
    if (status.ok()) return Invalid("an overrun of each ", kind, " goes unnoticed");
    std::cout << "planted " << kind << ": " << status.message() << '\n';
  }
  return absl::OkStatus();
}

}  // namespace lathe
