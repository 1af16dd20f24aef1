#include "frontends/text_assets.h"

#include <algorithm>
#include <map>

#include "frontends/gguf/gguf.h"
#include "frontends/tokenizer/gguf_tokenizer.h"
#include "frontends/tokenizer/vocabulary.h"
#include "support/status.h"

namespace lathe {
namespace {

// A GGUF has no list of end tokens, so those beyond its three keys are known by their spelling.
struct EndSpelling {
  std::string_view text;
  std::string_view unless;  // A token of the vocabularies in which it means something else.
};
constexpr EndSpelling kEndSpellings[] = {
    {"</s>", "<turn|>"},     {"<eos>"},           {"<end_of_turn>"}, {"<turn|>"},
    {"<|end|>", "<|call|>"}, {"<|return|>"},      {"<|call|>"},      {"<|tool_response>"},
    {"<|endoftext|>"},       {"<|end_of_text|>"}, {"<|eom_id|>"},    {"<|eot_id|>"},
    {"<|im_end|>"}};

struct SpecialToken {
  std::string_view key;       // Under "tokenizer.ggml.".
  std::string_view variable;  // In chat templates.
  int64_t sentencepiece_default = -1;
  bool ends = false;
};
constexpr SpecialToken kSpecialTokens[] = {
    {"unknown_token_id", "unk_token", 0},   {"bos_token_id", "bos_token", 1},
    {"eos_token_id", "eos_token", 2, true}, {"eot_token_id", "", -1, true},
    {"eom_token_id", "", -1, true},         {"padding_token_id", "pad_token"},
    {"seperator_token_id", "sep_token"},    {"mask_token_id", "mask_token"},
};

absl::Status ReadSpecialTokens(const GgufFile& file, TextAssets& assets) {
  ASSIGN_OR_RETURN(const auto model, file.String("tokenizer.ggml.model", ""));
  ASSIGN_OR_RETURN(const auto tokens, file.Strings("tokenizer.ggml.tokens"));
  ASSIGN_OR_RETURN(const auto types, file.Integers("tokenizer.ggml.token_type"));
  std::vector<int64_t> ends;
  for (const SpecialToken& token : kSpecialTokens) {
    ASSIGN_OR_RETURN(const int64_t id,
                     file.Integer(Cat("tokenizer.ggml.", token.key),
                                  model == "llama" ? token.sentencepiece_default : -1));
    if (token.ends) ends.push_back(id);
    if (!token.variable.empty() && id >= 0 && id < std::ssize(tokens)) {
      assets.chat.special_tokens.emplace(token.variable, tokens[id]);
    }
  }
  std::map<std::string_view, int64_t> special;
  for (int64_t id = 0; id < std::min(std::ssize(tokens), std::ssize(types)); ++id) {
    if (types[id] == kControlToken || types[id] == kUserDefinedToken) special[tokens[id]] = id;
  }
  for (const auto& [text, unless] : kEndSpellings) {
    if (special.contains(text) && (unless.empty() || !special.contains(unless))) {
      ends.push_back(special[text]);
    }
  }
  AddTokenIds(ends, assets.generation.end_tokens);
  ASSIGN_OR_RETURN(const auto suppressed, file.Integers("tokenizer.ggml.suppress_tokens"));
  AddTokenIds(suppressed, assets.generation.suppressed_tokens);
  return absl::OkStatus();
}

absl::Status ReadTemplates(const GgufFile& file, ChatTemplates& chat) {
  constexpr std::string_view kKey = "tokenizer.chat_template";
  for (const std::string_view key : file.KeysStartingWith(kKey)) {
    const std::string_view suffix = key.substr(kKey.size());
    if (!suffix.empty() && suffix[0] != '.') continue;
    ASSIGN_OR_RETURN(const std::string_view source, file.String(key));
    chat.sources.emplace(suffix.empty() ? "default" : suffix.substr(1), source);
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<TextAssets> ReadGgufTextAssets(const GgufFile& file) {
  TextAssets assets;
  const Settings sampling = Settings::FromGguf(file, "general.sampling.");
  assets.generation = ReadSampling(sampling, "temp", "penalty_repeat");
  RETURN_IF_ERROR(sampling.status());
  const bool samples = sampling.Has("temp") || sampling.Has("top_k") || sampling.Has("top_p") ||
                       sampling.Has("min_p");
  if (!samples) assets.generation.temperature = 0;
  RETURN_IF_ERROR(SetTokenizer(ReadGgufTokenizer(file), assets));
  RETURN_IF_ERROR(ReadSpecialTokens(file, assets));
  RETURN_IF_ERROR(ReadTemplates(file, assets.chat));
  return assets;
}

}  // namespace lathe
