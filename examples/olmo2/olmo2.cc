// Adds OLMo 2, a family that lathe lacks, and continues a text with it. The model is in Hugging
// Face's layout. LOGITS is a file for the text's logits, as rows of f32.
//
//   olmo2 MODEL TEXT [LOGITS]
#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <iostream>

#include "lathe/graph.h"

namespace {

using lathe::jit::Graph;
using lathe::jit::Module;
using lathe::jit::Tensor;

// Unlike Llama, it normalizes what a branch gives and not what it takes, and all of q and k.
Tensor Olmo2(const Graph& model) {
  const double epsilon = model.Real("rms_norm_eps");
  const int64_t usual_size =
      model.Integer("hidden_size") / std::max<int64_t>(model.Integer("num_attention_heads"), 1);
  const int64_t head_size = model.Integer("head_dim", usual_size);
  const lathe::jit::RopeOptions rope = {
      .head_size = head_size,
      .theta = model.Real("rope_parameters.rope_theta", model.Real("rope_theta", 1e4))};

  const Module table = model["model.embed_tokens"];
  Tensor x = Embed(table);
  for (const Module& w : Layers(model["model.layers"])) {
    const Module a = w["self_attn"];
    const Tensor q = Rope(RmsNorm(Linear(x, a["q_proj"]), a["q_norm"], epsilon), rope);
    const Tensor k = Rope(RmsNorm(Linear(x, a["k_proj"]), a["k_norm"], epsilon), rope);
    const Tensor heads = Attend(q, k, Linear(x, a["v_proj"]), {.head_size = head_size});
    x = x + RmsNorm(Linear(heads, a["o_proj"]), w["post_attention_layernorm"], epsilon);
    const Tensor gate = Silu(Linear(x, w["mlp.gate_proj"]));
    const Tensor y = Linear(gate * Linear(x, w["mlp.up_proj"]), w["mlp.down_proj"]);
    x = x + RmsNorm(y, w["post_feedforward_layernorm"], epsilon);
  }
  const Module head = model["lm_head"].exists() ? model["lm_head"] : table;
  return Linear(RmsNorm(x, model["model.norm"], epsilon), head);
}

[[noreturn]] void Fail(const std::string& message) {
  std::cerr << message << "\n";
  std::exit(1);
}

template <typename T>
T OrExit(absl::StatusOr<T> result) {
  if (!result.ok()) Fail(std::string(result.status().message()));
  return *std::move(result);
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3 && argc != 4) Fail("usage: olmo2 MODEL TEXT [LOGITS]");
  const Graph graph = OrExit(Graph::Open(argv[1]));
  if (graph.String("model_type", "") != "olmo2" || graph.String("hidden_act", "silu") != "silu" ||
      graph.String("rope_parameters.rope_type", "default") != "default" ||
      graph.Has("rope_scaling")) {
    Fail("this program takes only OLMo 2, with SiLU and unscaled rope");
  }
  lathe::Model model = OrExit(Load(Olmo2(graph)));

  const std::vector<int32_t> tokens = OrExit(model.Tokenize(argv[2]));
  std::cout << OrExit(model.Generate(tokens, {.max_tokens = 16, .temperature = 0})).text << "\n";
  if (argc == 4) {
    lathe::Sequence sequence = model.NewSequence();
    const lathe::StepInput batch[] = {{&sequence, tokens, std::ssize(tokens)}};
    const std::vector<float> logits = OrExit(model.Step(batch))[0];
    std::ofstream file(argv[3], std::ios::binary);
    file.write(reinterpret_cast<const char*>(logits.data()), std::ssize(logits) * 4);
    if (!file.flush()) Fail(std::string("cannot write ") + argv[3]);
  }
}
