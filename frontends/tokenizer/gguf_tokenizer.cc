#include "frontends/tokenizer/gguf_tokenizer.h"

#include <string>
#include <vector>

#include "frontends/tokenizer/split_rules.h"
#include "frontends/tokenizer/vocabulary.h"
#include "support/status.h"

namespace lathe {
namespace {

using StepKind = TokenizerSpec::Step::Kind;

std::string Key(std::string_view name) { return Cat("tokenizer.ggml.", name); }

// Sets up all that comes before merging, and says whether such a tokenizer adds a BOS by default.
absl::StatusOr<bool> ReadSteps(const GgufFile& file, std::string_view model, TokenizerSpec& spec) {
  if (model == "llama" || model == "gemma4") {
    ASSIGN_OR_RETURN(const bool prefix, file.Bool(Key("add_space_prefix"), model == "llama"));
    MarkSpaces(spec, prefix);
    return true;
  }
  if (model != "gpt2") {
    return Invalid(file.path(), ": the tokenizer model \"", model,
                   "\" is not supported; lathe knows gpt2, llama and gemma4");
  }
  if (!file.Has(Key("pre"))) {
    return Invalid(file.path(), ": ", Key("pre"), " is missing, so the way to split text is ",
                   "unknown; convert the model again with a current converter");
  }
  ASSIGN_OR_RETURN(const std::string_view name, file.String(Key("pre")));
  const absl::StatusOr<SplitRule> rule = FindSplitRule(name);
  RETURN_IF_ERROR(WithContext(rule.status(), file.path()));
  spec.byte_level = true;
  spec.ignore_merges = rule->ignore_merges;
  if (rule->nfc) spec.normalizer.push_back({StepKind::kNfc});
  for (const std::string& pattern : rule->patterns) {
    spec.pre_tokenizer.push_back({StepKind::kSplitAround, pattern});
  }
  return rule->add_bos;
}

// A converter that had only tokenizer.json gives every ordinary token the same score.
bool ScoresRankTokens(const std::vector<double>& scores, const std::vector<int64_t>& types) {
  std::optional<double> first;
  for (size_t id = 0; id < std::min(scores.size(), types.size()); ++id) {
    if (types[id] != kNormalToken) continue;
    if (first && scores[id] != *first) return true;
    first = scores[id];
  }
  return false;
}

absl::Status ReadVocabulary(const GgufFile& file, std::string_view model, TokenizerSpec& spec) {
  ASSIGN_OR_RETURN(const auto spellings, file.Strings(Key("tokens")));
  ASSIGN_OR_RETURN(auto types, file.Integers(Key("token_type")));
  ASSIGN_OR_RETURN(auto scores, file.Reals(Key("scores")));
  ASSIGN_OR_RETURN(const auto merges, file.Strings(Key("merges")));
  if (types.empty()) types.assign(spellings.size(), kNormalToken);

  const auto fill = [&]() -> absl::Status {
    if (spellings.empty()) return Invalid(Key("tokens"), " is missing");
    Vocabulary vocabulary(spec, spellings.size());
    RETURN_IF_ERROR(vocabulary.AddTyped(spellings, types));
    if (model == "llama" && ScoresRankTokens(scores, types)) {
      return vocabulary.AddMergesByScore(scores);
    }
    if (model == "llama" && merges.empty()) {
      // Training numbers the tokens in the order in which it merges them.
      scores.resize(spellings.size());
      for (int64_t id = 0; id < std::ssize(scores); ++id) scores[id] = -id;
      return vocabulary.AddMergesByScore(scores);
    }
    if (!file.Has(Key("merges"))) return Invalid(Key("merges"), " is missing");
    for (const std::string_view merge : merges) RETURN_IF_ERROR(vocabulary.AddMerge(merge));
    return absl::OkStatus();
  };
  return WithContext(fill(), file.path(), ": the tokenizer is damaged");
}

// The "bos" or "eos" token, if it is to be added to every text.
absl::StatusOr<std::vector<int32_t>> ReadBoundary(const GgufFile& file, const TokenizerSpec& spec,
                                                  std::string_view name, bool add,
                                                  std::optional<int64_t> default_id) {
  if (!add) return std::vector<int32_t>();
  const std::string key = Key(Cat(name, "_token_id"));
  ASSIGN_OR_RETURN(const int64_t id, file.Integer(key, default_id));
  if (id < 0 || id >= std::ssize(spec.tokens)) {
    return Invalid(file.path(), ": ", key, " is ", id, ", but there are ", spec.tokens.size(),
                   " tokens; convert the model again");
  }
  return std::vector{static_cast<int32_t>(id)};
}

}  // namespace

absl::StatusOr<TokenizerSpec> ReadGgufTokenizer(const GgufFile& file) {
  ASSIGN_OR_RETURN(const std::string_view model, file.String(Key("model"), "none"));
  if (model == "none" || model == "no_vocab") {
    return absl::NotFoundError(Cat(file.path(), " holds no tokenizer"));
  }
  TokenizerSpec spec;
  ASSIGN_OR_RETURN(const bool add_bos, ReadSteps(file, model, spec));
  RETURN_IF_ERROR(ReadVocabulary(file, model, spec));
  const auto if_llama = [&](int64_t id) {
    return model == "llama" ? std::optional(id) : std::nullopt;
  };
  ASSIGN_OR_RETURN(const bool bos, file.Bool(Key("add_bos_token"), add_bos));
  ASSIGN_OR_RETURN(const bool eos, file.Bool(Key("add_eos_token"), false));
  // Gemma 4 needs its BOS, though its first files say otherwise.
  ASSIGN_OR_RETURN(spec.leading_tokens,
                   ReadBoundary(file, spec, "bos", bos || model == "gemma4", if_llama(1)));
  ASSIGN_OR_RETURN(spec.trailing_tokens, ReadBoundary(file, spec, "eos", eos, if_llama(2)));
  return spec;
}

}  // namespace lathe
