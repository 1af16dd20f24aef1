#include "codegen/vulkan/tools.h"

#include <spirv-tools/libspirv.hpp>
#include <spirv-tools/optimizer.hpp>
#include <sstream>

#include "codegen/gpu/emitters.h"
#include "support/files.h"
#include "support/status.h"

namespace lathe {
namespace spirv {
namespace {

constexpr spv_target_env kEnvironment = SPV_ENV_VULKAN_1_2;

// From SPV_KHR_cooperative_matrix.
constexpr uint32_t kMatrixCapability = 6022;
enum MatrixOp : uint32_t { kType = 4456, kLoad, kStore, kMulAdd };

spvtools::MessageConsumer CollectIn(std::string& messages) {
  return [&messages](spv_message_level_t, const char*, const spv_position_t&, const char* text) {
    messages += text;
  };
}

Words WithKhrMatrices(const Words& module, TileTypes tiles) {
  Id integer = 0;
  Id row_major = 0;
  const Id zero = module[3];  // The first of three new constants: 0, 1 and 2.
  Words result = Rewrite(module, [&](Words& out, uint32_t op, std::span<const uint32_t> old) {
    Words operands(old.begin(), old.end());
    const auto layout = [&](Id nv) { return nv == row_major ? zero : zero + 1; };
    if (op == spv::OpCapability && old[0] == spv::CapabilityCooperativeMatrixNV) {
      operands = {kMatrixCapability};
    } else if (op == spv::OpExtension && operands == Literal("SPV_NV_cooperative_matrix")) {
      operands = Literal("SPV_KHR_cooperative_matrix");
    } else if (op == spv::OpConstantFalse) {
      row_major = old[1];
    } else if (op == spv::OpTypeCooperativeMatrixNV) {
      op = kType;
      operands.push_back(zero + (old[0] == tiles.a ? 0 : old[0] == tiles.b ? 1 : 2));
    } else if (op == spv::OpCooperativeMatrixLoadNV) {
      op = kLoad;
      operands = {old[0], old[1], old[2], layout(old[4]), old[3], old[5]};
    } else if (op == spv::OpCooperativeMatrixStoreNV) {
      op = kStore;
      operands = {old[0], old[1], layout(old[3]), old[2], old[4]};
    } else if (op == spv::OpCooperativeMatrixMulAddNV) {
      op = kMulAdd;
    }
    Append(out, op, operands);
    if (op == spv::OpTypeInt && !integer) {
      integer = old[0];
      for (uint32_t i = 0; i < 3; ++i) Append(out, spv::OpConstant, Words{integer, zero + i, i});
    }
  });
  result[3] += 3;
  return result;
}

// The text of an instruction of SPV_KHR_cooperative_matrix, and nothing for any other.
std::string MatrixText(uint32_t op, std::span<const uint32_t> operands) {
  if (op == spv::OpCapability && !operands.empty() && operands[0] == kMatrixCapability) {
    return "OpCapability CooperativeMatrixKHR";
  }
  if (op < kType || op > kMulAdd) return "";
  std::string text =
      std::array{"OpTypeCooperativeMatrixKHR", "OpCooperativeMatrixLoadKHR",
                 "OpCooperativeMatrixStoreKHR", "OpCooperativeMatrixMulAddKHR"}[op - kType];
  for (size_t i = 0; i < operands.size(); ++i) {
    const bool is_result = op != kStore && i == (op == kType ? 0 : 1);
    const bool is_access = (op == kLoad || op == kStore) && i + 1 == operands.size() &&
                           operands[i] == spv::MemoryAccessNonPrivatePointerMask;
    text = is_result   ? Cat('%', operands[i], " = ", text)
           : is_access ? Cat(text, " NonPrivatePointer")
                       : Cat(text, " %", operands[i]);
  }
  return text;
}

}  // namespace

absl::StatusOr<std::string> OptimizeAndValidate(const Words& module, TileTypes tiles) {
  std::string messages;
  // The code has neither calls nor local variables, and the driver optimises it again.
  spvtools::Optimizer optimizer(kEnvironment);
  optimizer.SetMessageConsumer(CollectIn(messages));
  optimizer.RegisterPass(spvtools::CreateRedundancyEliminationPass())
      .RegisterPass(spvtools::CreateAggressiveDCEPass());
  spvtools::OptimizerOptions options;
  options.set_run_validator(false);
  spvtools::SpirvTools validator(kEnvironment);
  validator.SetMessageConsumer(CollectIn(messages));
  spvtools::ValidatorOptions checks;
  checks.SetFriendlyNames(false);

  Words result;
  if (!optimizer.Run(module.data(), module.size(), &result, options) ||
      !validator.Validate(result.data(), result.size(), checks)) {
    return absl::InternalError(Cat("lathe made invalid SPIR-V; use --device cpu: ", messages));
  }
  if (tiles.any()) result = WithKhrMatrices(result, tiles);
  return std::string(AsText(std::as_bytes(std::span(result))));
}

}  // namespace spirv

absl::StatusOr<std::string> DisassembleSpirv(std::string_view module) {
  using namespace spirv;  // NOLINT(google-build-using-namespace)
  // An OpNop holds the place of each instruction that SPIRV-Tools may not know.
  std::vector<std::string> held;
  const Words known = Rewrite(ToWords(module), [&](Words& out, uint32_t op, auto operands) {
    std::string text = op == spv::OpNop ? "OpNop" : MatrixText(op, operands);
    if (text.empty()) return Append(out, op, operands);
    held.push_back(std::move(text));
    Append(out, spv::OpNop, {});
  });
  std::string messages;
  std::string listing;
  spvtools::SpirvTools tools(kEnvironment);
  tools.SetMessageConsumer(CollectIn(messages));
  if (!tools.Disassemble(known, &listing, SPV_BINARY_TO_TEXT_OPTION_NONE)) {
    return Invalid("this is not SPIR-V: ", messages);
  }
  std::istringstream lines(listing);
  std::string text;
  size_t next = 0;
  for (std::string line; std::getline(lines, line);) {
    text.append(line == "OpNop" && next < held.size() ? held[next++] : line).push_back('\n');
  }
  return text;
}

}  // namespace lathe
