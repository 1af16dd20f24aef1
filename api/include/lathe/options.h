// Public API: the options of compiling and of running a model.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace lathe {

// What changes the generated code. Names ignore letter case, and `_` equals `-`.
struct CompileOptions {
  // "host", or one of docs/cpu.md, such as "x86-64-v3". For Compile and PrintIr also a GPU's, such
  // as "cuda:sm_90", "vulkan" or "metal".
  std::string target = "host";
  // Keeps the target's schedules and arithmetic, but expands its special instructions to their
  // portable definitions, so that the code runs on this CPU.
  bool emulate = false;
  // False is -O0: no fusion, plain f32 kernels and an f32 cache.
  bool optimize = true;
  // "f16", "f32" or "q8". Empty means f16, or f32 without `optimize`.
  std::string kv;
  // A format, such as "q4_k" or "int4-sparse", or a budget, such as "4.5bpw" or "900MiB". Empty
  // runs the weights as they are stored.
  std::string quantize;
  // "auto", "cpu-f32", "packed" or "device-f32": where prefill runs, and in what arithmetic.
  std::string prefill_mode = "auto";
  // "auto", "tiled" or "matrix": the form of a GPU's attention in prefill.
  std::string attention = "auto";
  // "auto", "fused" or "logits": whether greedy decoding picks its token without writing logits.
  std::string head = "auto";
  // Keeps the experts of a mixture on the CPU while the rest runs on a GPU.
  bool cpu_experts = false;
  // For Compile: further targets for the artifact to carry.
  std::vector<std::string> more_targets;
  // Passes to leave out, such as "fuse-attention". docs/editing.md lists them.
  std::vector<std::string> disabled_passes;
  // The text of a dump at the graph or kernel level, as PrintIr gives it, to compile in place of
  // the model's own graph. The model gives the weights. Messages call the text `ir_name`.
  std::optional<std::string> ir;
  std::string ir_name = "IR";
  // The path of a text to quantize with, or "auto" for one that the model writes. Empty rounds
  // each weight on its own, but for `precisions`, where it means "auto".
  std::string calibrate;
  int64_t calibration_tokens = 0;  // The most to use of that text. Zero is automatic.
  // For Compile: the variants to store, of "bf16", "int4-sparse" and "int6-bridge".
  std::vector<std::string> precisions;
};

// Where and how it runs. Zero means automatic.
struct RunOptions {
  int threads = 0;
  int64_t context = 0;  // The most tokens in one sequence.
  int64_t chunk = 0;    // The most rows computed at once.
  // "auto", "cpu", "cuda[:N]", "vulkan[:N]" or "metal". Prefill's "auto" is the same device.
  std::string device = "auto";
  std::string prefill_device = "auto";
  int64_t device_memory = 0;  // The most bytes to take of a GPU. Layers that pass it go to the CPU.
  // Which of an artifact's variants to run: "auto", "bf16", "int4-sparse" or "int6-bridge".
  // docs/precision.md has the ladder.
  std::string precision = "auto";
  double max_kl = 0.25;     // "auto" passes over a pruned variant that measured more.
  std::string int6_report;  // A path. Empty is the report that `lathe devices --check` cached.
  double min_tops = 100;    // The least rate with which that report passes.

  // The most bytes of main memory for the whole process. Automatic is what the machine and the
  // control group leave. Experts that do not fit are streamed: docs/streaming.md.
  int64_t memory = 0;
  int64_t expert_slots = 0;  // How many experts each layer keeps. A count forces streaming.
  std::string expert_policy = "lfu";  // Or "lru": which expert gives up its slot.
  std::string read_advice = "off";    // Or "on" or "adaptive": announces reads to the system.
  // Router look-ahead: "auto", "off", "measure", "two-step" or "hint". See docs/look-ahead.md.
  std::string pilot = "auto";
  int64_t pilot_k = 0;         // How many ranks of a guess are prefetched.
  int64_t pilot_max_rows = 8;  // Wider steps make no guess.

  // What proposes tokens for Generate to verify, which changes only its speed: "off", "auto",
  // "ngram", "mtp", "dflash:PATH" or "model:PATH". Compile stores that drafter in the artifact,
  // where its name needs no path. See docs/speculation.md.
  std::string draft = "off";
  int64_t draft_tokens = 0;  // How many in a round. Automatic follows what pays, down to none.
};

// One choice that lathe made, and its reason.
struct Decision {
  std::string what;
  std::string choice;
  std::string why;
  bool fallback = false;  // It is less than what the options asked for.
};

// The largest absolute value in one recurrent state of one layer, or NaN if it holds a NaN.
struct StateMagnitude {
  std::string name;  // Such as "blk.3.state".
  float largest = 0;
};

}  // namespace lathe
