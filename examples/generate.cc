// Compiles a model just in time, streams an answer, and steps two sequences in one batch.
//
//   example-generate HuggingFaceTB/SmolLM2-135M-Instruct "What is a lathe?"
#include <algorithm>
#include <cstdlib>
#include <iostream>

#include "lathe/compiler.h"

namespace {

template <typename T>
T OrExit(absl::StatusOr<T> result) {
  if (result.ok()) return *std::move(result);
  std::cerr << result.status().message() << "\n";
  std::exit(1);
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) {
    std::cerr << "usage: " << argv[0] << " MODEL QUESTION\n";
    return 2;
  }
  lathe::Model model = OrExit(lathe::Load(argv[1]));

  const lathe::ChatMessage messages[] = {{.role = "user", .content = argv[2]}};
  const lathe::Prompt prompt = OrExit(model.ChatPrompt(messages));
  OrExit(model.Generate(prompt.tokens, {.max_tokens = 64, .temperature = 0},
                        [](int32_t token, std::string_view text) {
                          std::cout << text << std::flush;
                          return true;  // False would cancel.
                        }));
  std::cout << "\n\n";

  // One pass over the weights serves both sequences, whatever their lengths.
  const char* texts[] = {"The capital of France is", "One, two, three, four,"};
  const auto first_tokens = OrExit(model.Tokenize(texts[0]));
  const auto second_tokens = OrExit(model.Tokenize(texts[1]));
  lathe::Sequence first = model.NewSequence();
  lathe::Sequence second = model.NewSequence();
  const lathe::StepInput batch[] = {{&first, first_tokens}, {&second, second_tokens}};
  const auto logits = OrExit(model.Step(batch));
  for (size_t i = 0; i < logits.size(); ++i) {
    const int32_t likeliest = std::ranges::max_element(logits[i]) - logits[i].begin();
    std::cout << texts[i] << OrExit(model.Detokenize({&likeliest, 1})) << "\n";
  }
}
