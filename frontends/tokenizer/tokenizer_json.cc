#include "frontends/tokenizer/tokenizer_json.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "frontends/tokenizer/sentencepiece_model.h"
#include "frontends/tokenizer/split_rules.h"
#include "frontends/tokenizer/tokenizer_file.h"
#include "frontends/tokenizer/vocabulary.h"
#include "runtime/text/tokenizer/limits.h"
#include "support/json.h"
#include "support/status.h"

namespace lathe {
namespace {

namespace fs = std::filesystem;
using Step = TokenizerSpec::Step;
using TokenKind = TokenizerSpec::Token::Kind;

// An absent field is null. A value of the wrong type throws, here and below, for ReadPart to catch.
const SortedJson& Field(const SortedJson& object, const std::string& key) {
  static const SortedJson null;
  const auto found = object.find(key);
  return found == object.end() ? null : *found;
}

bool Flag(const SortedJson& object, const std::string& key, bool fallback = false) {
  const SortedJson& value = Field(object, key);
  return value.is_null() ? fallback : value.get<bool>();
}

const std::string& Text(const SortedJson& value) { return value.get_ref<const std::string&>(); }

const SortedJson::array_t& List(const SortedJson& value) {
  return value.get_ref<const SortedJson::array_t&>();
}

absl::StatusOr<int32_t> Id(const SortedJson& value) {
  if (!value.is_number_unsigned() || value.get<uint64_t>() > INT32_MAX) {
    return Invalid(value.dump().substr(0, 40), " is not a token id");
  }
  return value.get<int32_t>();
}

// Visits a stage of the pipeline, or each stage of a Sequence, whose list is under `list_key`.
absl::Status ForEachStage(const SortedJson& stage, const char* list_key, const auto& visit) {
  if (stage.is_null()) return absl::OkStatus();
  const std::string& type = Text(stage.at("type"));
  if (type != "Sequence") return visit(type, stage);
  for (const SortedJson& inner : List(stage.at(list_key))) {
    RETURN_IF_ERROR(ForEachStage(inner, list_key, visit));
  }
  return absl::OkStatus();
}

absl::Status ReadNormalizer(const SortedJson& normalizer, TokenizerSpec& spec) {
  return ForEachStage(normalizer, "normalizers", [&](const auto& type, const SortedJson& stage) {
    if (type == "NFC") {
      spec.normalizer.push_back({Step::Kind::kNfc});
    } else if (type == "Prepend") {
      spec.normalizer.push_back({Step::Kind::kPrepend, Text(stage.at("prepend"))});
    } else if (type == "Replace") {
      if (!stage.at("pattern").contains("String")) return Unsupported("Replace with a Regex");
      spec.normalizer.push_back({Step::Kind::kReplace, Text(stage.at("pattern").at("String")),
                                 Text(stage.at("content"))});
    } else {
      return Unsupported("the type ", type);
    }
    return absl::OkStatus();
  });
}

std::string LiteralPattern(std::string_view text) {
  std::string pattern;
  for (const char c : text) pattern.append(absl::ascii_ispunct(c) ? "\\" : "").push_back(c);
  return pattern;
}

absl::Status ReadSplit(const SortedJson& stage, std::vector<Step>& steps) {
  const SortedJson& pattern = stage.at("pattern");
  const std::string source = pattern.contains("Regex") ? Text(pattern.at("Regex"))
                                                       : LiteralPattern(Text(pattern.at("String")));
  const std::string& behavior = Text(stage.at("behavior"));
  const bool invert = Flag(stage, "invert");
  if (behavior == "Isolated") {
    steps.push_back({Step::Kind::kSplitAround, source});
  } else if (behavior == "MergedWithNext" && !invert) {
    steps.push_back({Step::Kind::kSplitBefore, source});
  } else if (behavior == "MergedWithPrevious" && !invert) {
    steps.push_back({Step::Kind::kSplitAfter, source});
  } else {
    return Unsupported(invert ? "an inverted" : "a", " Split with the behavior ", behavior);
  }
  return absl::OkStatus();
}

std::string PrependScheme(const SortedJson& metaspace) {
  if (!Flag(metaspace, "add_prefix_space", true)) return "never";  // As older files say it.
  return metaspace.value("prepend_scheme", "always");
}

absl::Status ReadMetaspace(const SortedJson& stage, std::vector<Step>& steps) {
  const std::string& mark = Text(stage.at("replacement"));
  if (mark != kSpaceMark) return Unsupported("Metaspace with the replacement ", mark);
  steps.push_back({Step::Kind::kReplace, " ", mark});
  if (const std::string scheme = PrependScheme(stage); scheme == "always") {
    steps.push_back({Step::Kind::kEnsurePrefix, mark});
  } else if (scheme == "first") {
    steps.push_back({Step::Kind::kEnsureFirstPrefix, mark});
  } else if (scheme != "never") {
    return Unsupported("the prepend_scheme ", scheme);
  }
  if (Flag(stage, "split", true)) steps.push_back({Step::Kind::kSplitBefore, mark});
  return absl::OkStatus();
}

absl::Status ReadPreTokenizer(const SortedJson& pre_tokenizer, TokenizerSpec& spec) {
  std::vector<Step>& steps = spec.pre_tokenizer;
  const auto read = [&](const std::string& type, const SortedJson& stage) {
    if (spec.byte_level) return Unsupported(type, " after ByteLevel");
    if (type == "Split") return ReadSplit(stage, steps);
    if (type == "Metaspace") return ReadMetaspace(stage, steps);
    if (type == "Digits") {
      steps.push_back(
          {Step::Kind::kSplitAround, Flag(stage, "individual_digits") ? R"(\p{N})" : R"(\p{N}+)"});
    } else if (type == "ByteLevel") {
      spec.byte_level = true;
      if (Flag(stage, "add_prefix_space")) steps.push_back({Step::Kind::kEnsurePrefix, " "});
      if (Flag(stage, "use_regex", true))
        steps.push_back({Step::Kind::kSplitAround, Gpt2Pattern()});
    } else {
      return Unsupported("the type ", type);
    }
    return absl::OkStatus();
  };
  return ForEachStage(pre_tokenizer, "pretokenizers", read);
}

absl::Status AddToken(const SortedJson& token, int32_t id, TokenizerSpec& spec) {
  const std::string& spelling = Text(token.at("content"));
  const bool special = Flag(token, "special");
  const bool in_vocabulary =
      id < std::ssize(spec.tokens) && spec.tokens[id].kind != TokenKind::kNone;
  if (special || !in_vocabulary) {
    RETURN_IF_ERROR(
        SetToken(spec, id, {special ? TokenKind::kControl : TokenKind::kText, spelling}));
  }
  spec.added_tokens.push_back({.spelling = spelling,
                               .id = id,
                               .normalized = Flag(token, "normalized", !special),
                               .strip_left = Flag(token, "lstrip"),
                               .strip_right = Flag(token, "rstrip"),
                               .whole_word = Flag(token, "single_word")});
  return absl::OkStatus();
}

absl::Status ReadAddedTokens(const SortedJson& tokens, TokenizerSpec& spec) {
  for (const SortedJson& token : tokens) {
    ASSIGN_OR_RETURN(const int32_t id, Id(token.at("id")));
    RETURN_IF_ERROR(AddToken(token, id, spec));
  }
  return absl::OkStatus();
}

absl::Status ReadPostProcessor(const SortedJson& processor, TokenizerSpec& spec) {
  const auto read = [&](const std::string& type, const SortedJson& stage) -> absl::Status {
    if (type == "ByteLevel") return absl::OkStatus();  // It only moves offsets.
    if (type != "TemplateProcessing") return Unsupported("the type ", type);
    std::vector<int32_t>* side = &spec.leading_tokens;
    for (const SortedJson& item : List(stage.at("single"))) {
      if (item.contains("Sequence")) {
        side = &spec.trailing_tokens;
        continue;
      }
      const std::string& name = Text(item.at("SpecialToken").at("id"));
      for (const SortedJson& id : List(stage.at("special_tokens").at(name).at("ids"))) {
        ASSIGN_OR_RETURN(side->emplace_back(), Id(id));
        RETURN_IF_ERROR(CheckLimit(side->size(), kMaxBoundaryTokens, "tokens at an end of a text"));
      }
    }
    return absl::OkStatus();
  };
  return ForEachStage(processor, "processors", read);
}

// Decoding undoes what encoding did, so all there is to learn is whether a first space goes.
absl::Status ReadDecoder(const SortedJson& decoder, TokenizerSpec& spec) {
  return ForEachStage(decoder, "decoders", [&](const std::string& type, const SortedJson& stage) {
    if (type == "Metaspace") {
      spec.strip_leading_space = PrependScheme(stage) != "never";
    } else if (type == "Strip" && stage.at("content") == " " && stage.at("start") <= 1 &&
               stage.at("stop") == 0) {
      spec.strip_leading_space = stage.at("start") == 1;
    } else if (type == "Replace" && Field(stage.at("pattern"), "String") == kSpaceMark &&
               stage.at("content") == " ") {
      // Every tokenizer that is not byte-level does this.
    } else if (type != "ByteLevel" && type != "ByteFallback" && type != "Fuse") {
      return Unsupported(stage.dump());
    }
    return absl::OkStatus();
  });
}

// If the config says whether to add its "bos" or "eos" token, that overrules `tokens`.
absl::Status ReadBoundary(const SortedJson& config, std::string_view name,
                          const TokenizerSpec& spec, std::vector<int32_t>& tokens) {
  const SortedJson& add = Field(config, Cat("add_", name, "_token"));
  const SortedJson& token = Field(config, Cat(name, "_token"));
  if (add == false) tokens.clear();
  if (add.is_null() || !add.get<bool>() || token.is_null()) return absl::OkStatus();
  const std::string& spelling = Text(token.is_object() ? token.at("content") : token);
  const auto found = std::ranges::find(spec.tokens, spelling, &TokenizerSpec::Token::text);
  if (found == spec.tokens.end()) {
    return Invalid("the ", name, "_token ", Quoted(spelling), " is not in the vocabulary");
  }
  tokens = {static_cast<int32_t>(found - spec.tokens.begin())};
  return absl::OkStatus();
}

absl::Status ReadConfig(const SortedJson& config, TokenizerSpec& spec) {
  absl::flat_hash_set<int32_t> known;
  for (const TokenizerSpec::AddedToken& token : spec.added_tokens) known.insert(token.id);
  for (const auto& [key, token] : Field(config, "added_tokens_decoder").items()) {
    int32_t id = 0;
    if (!absl::SimpleAtoi(key, &id) || id < 0) return Invalid(Quoted(key), " is not a token id");
    if (known.insert(id).second) RETURN_IF_ERROR(AddToken(token, id, spec));
  }
  RETURN_IF_ERROR(ReadBoundary(config, "bos", spec, spec.leading_tokens));
  return ReadBoundary(config, "eos", spec, spec.trailing_tokens);
}

// Beside tokenizer.model, the config also says where the prefix goes.
absl::Status ReadPrefixRule(const SortedJson& config, TokenizerSpec& spec) {
  const bool prefix = Flag(config, "add_prefix_space", spec.strip_leading_space);
  const bool only_first = prefix && !Flag(config, "legacy", true);
  spec.normalizer.clear();
  MarkSpaces(spec, prefix && !only_first);
  if (only_first) spec.pre_tokenizer = {{Step::Kind::kEnsureFirstPrefix, std::string(kSpaceMark)}};
  spec.strip_leading_space = prefix;
  return absl::OkStatus();
}

using PartReader = absl::Status (*)(const SortedJson&, TokenizerSpec&);

absl::Status ReadPart(PartReader read, const SortedJson& part, TokenizerSpec& spec) try {
  return read(part, spec);
} catch (const SortedJson::exception& error) {
  const std::string_view message = error.what();
  return Invalid("malformed (", message.substr(message.find(' ') + 1), "); get the file again");
}

absl::StatusOr<TokenizerSpec> ReadPipeline(const fs::path& path) {
  static constexpr std::pair<const char*, PartReader> kParts[] = {
      {"normalizer", ReadNormalizer},
      {"added_tokens", ReadAddedTokens},
      {"post_processor", ReadPostProcessor},
      {"decoder", ReadDecoder}};
  ASSIGN_OR_RETURN(const TokenizerFile file, TokenizerFile::Open(path));
  TokenizerSpec spec;
  const auto read_part = [&](const char* key, PartReader read) -> absl::Status {
    ASSIGN_OR_RETURN(const SortedJson part, ParseJson<SortedJson>(file.Part(key), path.native()));
    return WithContext(ReadPart(read, part, spec), path, ": ", key);
  };
  // The pre-tokenizer says how the model spells its tokens, so it comes first.
  RETURN_IF_ERROR(read_part("pre_tokenizer", ReadPreTokenizer));
  RETURN_IF_ERROR(WithContext(file.ReadModel(spec), path, ": model"));
  for (const auto& [key, read] : kParts) RETURN_IF_ERROR(read_part(key, read));
  return spec;
}

// A broken link counts, so that it is reported.
bool Has(const fs::path& folder, const char* name) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(folder / name, ignored));
}

absl::StatusOr<TokenizerSpec> ReadFolder(const fs::path& folder) {
  const fs::path config_path = folder / "tokenizer_config.json";
  SortedJson config;
  if (Has(folder, "tokenizer_config.json")) {
    ASSIGN_OR_RETURN(config, ReadJson<SortedJson>(config_path));
  }
  const bool added_tokens_elsewhere =
      Has(folder, "added_tokens.json") && !config.contains("added_tokens_decoder");

  TokenizerSpec spec;
  if (Has(folder, "tokenizer.json")) {
    ASSIGN_OR_RETURN(spec, ReadPipeline(folder / "tokenizer.json"));
  } else if (Has(folder, "tokenizer.model") && !added_tokens_elsewhere) {
    ASSIGN_OR_RETURN(spec, ReadSentencePieceModel(folder / "tokenizer.model"));
    RETURN_IF_ERROR(WithContext(ReadPart(ReadPrefixRule, config, spec), config_path));
  } else {
    return Invalid(folder, ": the tokenizer is in a form that lathe does not read; write a ",
                   "tokenizer.json with transformers: AutoTokenizer.from_pretrained(folder)",
                   ".save_pretrained(folder)");
  }
  RETURN_IF_ERROR(WithContext(ReadPart(ReadConfig, config, spec), config_path));
  return spec;
}

}  // namespace

absl::StatusOr<TokenizerSpec> ReadTokenizerJson(const fs::path& folder) {
  const auto names = {"tokenizer.json", "tokenizer.model", "vocab.json", "tekken.json"};
  if (std::ranges::none_of(names, [&](const char* name) { return Has(folder, name); })) {
    return absl::NotFoundError(Cat(folder, " holds no tokenizer.json"));
  }
  absl::StatusOr<TokenizerSpec> spec = ReadFolder(folder);
  if (absl::IsNotFound(spec.status())) return Invalid(spec.status().message());
  return spec;
}

}  // namespace lathe
