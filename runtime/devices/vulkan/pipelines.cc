#include "runtime/devices/vulkan/pipelines.h"

#include "runtime/devices/vulkan/spirv.h"
#include "support/hash.h"
#include "support/status.h"

namespace lathe::vulkan {
namespace {

constexpr std::string_view kKind = "pipelines";
// A driver's cache only grows, so beyond this it starts again.
constexpr size_t kMaxCacheBytes = 64 << 20;

}  // namespace

Pipelines::~Pipelines() {
  if (!all_.empty()) Save();
  for (const VkPipeline pipeline : all_) vk_.vkDestroyPipeline(device_, pipeline, nullptr);
  vk_.vkDestroyPipelineCache(device_, cache_, nullptr);
  vk_.vkDestroyPipelineLayout(device_, layout_, nullptr);
}

absl::Status Pipelines::Start() {
  const VkPushConstantRange arguments = {VK_SHADER_STAGE_COMPUTE_BIT, 0,
                                         sizeof(spirv::PushConstants)};
  const VkPipelineLayoutCreateInfo layout = {.sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                             .pushConstantRangeCount = 1,
                                             .pPushConstantRanges = &arguments};
  RETURN_IF_ERROR(Check(vk_.vkCreatePipelineLayout(device_, &layout, nullptr, &layout_), "start"));

  // Drivers trust these bytes, so the key and the checksum must vouch for them.
  const std::string saved = folder_.Get(kKind, adapter_.pipeline_key).value_or("");
  saved_hash_ = Hash64(saved);
  const VkPipelineCacheCreateInfo cache = {.sType = VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO,
                                           .initialDataSize = saved.size(),
                                           .pInitialData = saved.empty() ? nullptr : saved.data()};
  // Without a cache, kernels only load more slowly.
  if (vk_.vkCreatePipelineCache(device_, &cache, nullptr, &cache_) != VK_SUCCESS) cache_ = nullptr;
  return absl::OkStatus();
}

void Pipelines::Save() {
  size_t size = 0;
  if (!cache_ || vk_.vkGetPipelineCacheData(device_, cache_, &size, nullptr) != VK_SUCCESS) return;
  std::string data(size <= kMaxCacheBytes ? size : 0, '\0');
  if (!data.empty()) {
    if (vk_.vkGetPipelineCacheData(device_, cache_, &size, data.data()) != VK_SUCCESS) return;
    data.resize(size);
  }
  if (Hash64(data) != saved_hash_) folder_.Put(kKind, adapter_.pipeline_key, data).IgnoreError();
}

absl::StatusOr<int64_t> Pipelines::Load(const Stage& stage) {
  const GpuTarget& target = adapter_.target;
  bool needs_width = false;
  bool runs = true;
  const spirv::Words code = spirv::Rewrite(
      spirv::ToWords(stage.code), [&](spirv::Words& out, uint32_t op, auto operands) {
        const uint32_t capability = op == spv::OpCapability && !operands.empty() ? operands[0] : 0;
        const uint32_t mode = op == spv::OpExecutionMode && operands.size() > 1 ? operands[1] : 0;
        const bool tiles = capability == spv::CapabilityVulkanMemoryModel;
        needs_width |= tiles || capability == spv::CapabilityGroupNonUniform;
        runs &= (!tiles || target.has_matrix()) &&
                (capability != spv::CapabilityDotProduct || target.integer_dot);
        if (adapter_.preserves_nan || (capability != spv::CapabilitySignedZeroInfNanPreserve &&
                                       mode != spv::ExecutionModeSignedZeroInfNanPreserve)) {
          spirv::Append(out, op, operands);
        }
      });
  if (code.size() <= spirv::kHeaderWords || !runs) {
    return absl::FailedPreconditionError(Cat("the kernel ", stage.name, " is not SPIR-V for ",
                                             target.Name(), "; compile the model again"));
  }

  const std::string action = Cat("load the kernel ", stage.name);
  const VkShaderModuleCreateInfo source = {.sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                                           .codeSize = 4 * code.size(),
                                           .pCode = code.data()};
  VkComputePipelineCreateInfo create = {
      .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
      .flags = VK_PIPELINE_CREATE_DISPATCH_BASE_BIT,
      .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                .pName = kGpuEntry},
      .layout = layout_};
  VkPipelineShaderStageRequiredSubgroupSizeCreateInfo width = {
      .sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO,
      .requiredSubgroupSize = static_cast<uint32_t>(target.matrix.subgroup)};
  if (needs_width && target.has_matrix()) {
    create.stage.flags = VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT;
    Chain(create.stage, width);
  }
  RETURN_IF_ERROR(
      Check(vk_.vkCreateShaderModule(device_, &source, nullptr, &create.stage.module), action));
  VkPipeline pipeline = nullptr;
  const VkResult result =
      vk_.vkCreateComputePipelines(device_, cache_, 1, &create, nullptr, &pipeline);
  vk_.vkDestroyShaderModule(device_, create.stage.module, nullptr);
  RETURN_IF_ERROR(Check(result, action));
  all_.push_back(pipeline);
  return std::ssize(all_) - 1;
}

}  // namespace lathe::vulkan
