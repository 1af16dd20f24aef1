#include "runtime/program_io.h"

#include "support/msgpack.h"
#include "support/status.h"

namespace lathe {

LATHE_SERIALIZED_FIELDS(Decision, what, choice, why, fallback)
LATHE_SERIALIZED_FIELDS(Stage, name, entry, units, rows_per_task, scratch_bytes, code, threads,
                        tasks_per_group, work, work_per_position)
LATHE_SERIALIZED_FIELDS(Cost, arithmetic, weight_bytes, row_bytes, row_operations, page_bytes,
                        position_operations, window, idle_positions, state_bytes)
LATHE_SERIALIZED_FIELDS(Rival, form, stages)

// Older artifacts have no rivals, so only a kernel that has some stores them.
inline void to_json(nlohmann::json& json, const Kernel& kernel) {
  const auto& [name, stages, device, twin, cost, workspace, label, rivals, form] = kernel;
  json = {{"name", name}, {"stages", stages},       {"device", device}, {"twin", twin},
          {"cost", cost}, {"workspace", workspace}, {"label", label}};
  if (!rivals.empty()) json.update({{"rivals", rivals}, {"form", form}});
}

inline void from_json(const nlohmann::json& json, Kernel& kernel) {
  kernel = {json.at("name"),       json.at("stages"),
            json.at("device"),     json.at("twin"),
            json.at("cost"),       json.at("workspace"),
            json.at("label"),      json.value("rivals", std::vector<Rival>()),
            json.value("form", "")};
}

LATHE_SERIALIZED_FIELDS(Binding, kind, value, written, stride, content, limit, identity)
LATHE_SERIALIZED_FIELDS(Transfer, from_device, offset, bytes)
LATHE_SERIALIZED_FIELDS(Launch, kernel, wanted_rows, bindings, transfers, label)
LATHE_SERIALIZED_FIELDS(Phase, row_bytes, score_bytes, launches)
LATHE_SERIALIZED_FIELDS(Weight, source, rows, source_bytes, bytes, kernel, task_bytes, device,
                        format, panel)
LATHE_SERIALIZED_FIELDS(CacheRegion::Place, device, offset)
LATHE_SERIALIZED_FIELDS(CacheRegion, bytes, f16, prefill, decode, pool, window, name, heads,
                        head_size, keys, int8)
LATHE_SERIALIZED_FIELDS(Program, target, cpu_features, code, kernels, weights, prefill, decode,
                        greedy, phases_differ, decode_rows, row_multiple, gpus, caches, vocabulary,
                        token_limit, logits_stride, max_context, precision, layer_weights,
                        head_weights, streamed_weight_bytes, arithmetic, decisions, functions)

std::string SerializeProgram(const Program& program) { return ToMsgpack(program); }

absl::StatusOr<Program> ParseProgram(std::string_view bytes) {
  ASSIGN_OR_RETURN(Program program, FromMsgpack<Program>(bytes));
  RETURN_IF_ERROR(CheckProgram(program));
  return program;
}

}  // namespace lathe
