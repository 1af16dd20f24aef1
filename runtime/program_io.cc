#include "runtime/program_io.h"

#include "support/msgpack.h"
#include "support/status.h"

// As LATHE_SERIALIZED_FIELDS, for a struct that has gained the `later` fields, in brackets, since
// artifacts were released. Those are stored only if they are set, and may be missing.
#define LATHE_GROWN_FIELDS(Type, later, ...)                                    \
  inline void to_json(nlohmann::json& json, const Type& object) {               \
    [[maybe_unused]] const auto& [__VA_ARGS__, LATHE_UNBRACKET later] = object; \
    NLOHMANN_JSON_PASTE(LATHE_PUT, __VA_ARGS__)                                 \
    NLOHMANN_JSON_PASTE(LATHE_PUT_IF_SET, LATHE_UNBRACKET later)                \
  }                                                                             \
  inline void from_json(const nlohmann::json& json, Type& object) {             \
    NLOHMANN_JSON_PASTE(LATHE_GET, __VA_ARGS__)                                 \
    NLOHMANN_JSON_PASTE(LATHE_GET_IF_THERE, LATHE_UNBRACKET later)              \
  }
#define LATHE_UNBRACKET(...) __VA_ARGS__
#define LATHE_PUT_IF_SET(field) \
  if (IsSet(object.field)) LATHE_PUT(field)
#define LATHE_GET_IF_THERE(field) \
  if (json.contains(#field)) LATHE_GET(field)

namespace lathe {

template <typename Field>
static bool IsSet(const Field& field) {
  if constexpr (std::is_scalar_v<Field>) {
    return field != Field();
  } else {
    return !field.empty();
  }
}
static bool IsSet(const DraftBlock& block) { return block.rows > 0; }

LATHE_SERIALIZED_FIELDS(Decision, what, choice, why, fallback)
LATHE_SERIALIZED_FIELDS(Stage, name, entry, units, rows_per_task, scratch_bytes, code, threads,
                        tasks_per_group, work, work_per_position)
LATHE_SERIALIZED_FIELDS(Cost, arithmetic, weight_bytes, row_bytes, row_operations, page_bytes,
                        position_operations, window, idle_positions, state_bytes)
LATHE_SERIALIZED_FIELDS(Rival, form, stages)

LATHE_GROWN_FIELDS(Kernel, (rivals, form), name, stages, device, twin, cost, workspace, label)
LATHE_SERIALIZED_FIELDS(Binding, kind, value, written, stride, content, limit, identity)
LATHE_SERIALIZED_FIELDS(Transfer, from_device, offset, bytes)
LATHE_GROWN_FIELDS(Launch, (guess), kernel, wanted_rows, bindings, transfers, label)
LATHE_SERIALIZED_FIELDS(ExpertIds, layer, launch, binding)
LATHE_SERIALIZED_FIELDS(Fetch, ids, first, end)
LATHE_SERIALIZED_FIELDS(Guess, ids, form)
LATHE_SERIALIZED_FIELDS(Port, device, offset, stride, width)
LATHE_GROWN_FIELDS(Phase, (fetches, guesses, features, taps), row_bytes, score_bytes, launches)
LATHE_SERIALIZED_FIELDS(ExpertLayer, layer, device, experts, used, weights)
LATHE_GROWN_FIELDS(Weight, (streamed), source, rows, source_bytes, bytes, kernel, task_bytes,
                   device, format, panel)
LATHE_SERIALIZED_FIELDS(CacheRegion::Place, device, offset)
LATHE_SERIALIZED_FIELDS(CacheRegion, bytes, f16, prefill, decode, pool, window, name, heads,
                        head_size, keys, int8)
LATHE_SERIALIZED_FIELDS(DraftBlock, rows, mask_token, candidates, codebooks)
LATHE_GROWN_FIELDS(Program, (expert_layers, block), target, cpu_features, code, kernels, weights,
                   prefill, decode, greedy, phases_differ, decode_rows, row_multiple, gpus, caches,
                   vocabulary, token_limit, logits_stride, max_context, precision, layer_weights,
                   head_weights, streamed_weight_bytes, arithmetic, decisions, functions)

std::string SerializeProgram(const Program& program) { return ToMsgpack(program); }

absl::StatusOr<Program> ParseProgram(std::string_view bytes) {
  ASSIGN_OR_RETURN(Program program, FromMsgpack<Program>(bytes));
  RETURN_IF_ERROR(CheckProgram(program));
  return program;
}

}  // namespace lathe
