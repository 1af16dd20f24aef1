#include "frontends/text_assets.h"

#include <algorithm>
#include <map>

#include "frontends/model_file.h"
#include "frontends/safetensors/folder.h"
#include "frontends/tokenizer/tokenizer_json.h"
#include "support/side_file.h"
#include "support/status.h"

namespace lathe {
namespace {

namespace fs = std::filesystem;
using Named = std::map<std::string, std::string>;

// Each byte of a reply is compared with each of them.
constexpr size_t kMostStopStrings = 256;
constexpr size_t kLongestStopString = 4096;

// A string, a list of named templates, or an object of them.
Named TemplatesIn(const Settings& settings) {
  constexpr std::string_view kKey = "chat_template";
  if (settings.IsString(kKey)) return {{"default", settings.String(kKey)}};
  Named sources;
  for (const Settings& entry : settings.Objects(kKey)) {
    if (entry.Has("template")) {
      sources[entry.String("name")] = entry.String("template");
    } else {
      for (const std::string& name : entry.Keys()) sources[name] = entry.String(name);
    }
  }
  return sources;
}

// The first place that has any template supplies them all.
absl::StatusOr<Named> ReadTemplates(const fs::path& folder, const Settings& tokenizer_config) {
  Named sources;
  if (const fs::path path = folder / "chat_template.jinja"; IsPresent(path)) {
    ASSIGN_OR_RETURN(sources["default"], ReadSideFile(path));
  }
  for (const fs::path& path : ListFolder(folder / kTemplateFolder)) {
    if (path.extension() != ".jinja" || path.filename().native().starts_with('.')) continue;
    ASSIGN_OR_RETURN(sources[path.stem()], ReadSideFile(path));
  }
  if (sources.empty()) sources = TemplatesIn(tokenizer_config);
  if (sources.empty()) {
    ASSIGN_OR_RETURN(const Settings old, Settings::ReadIfPresent(folder / "chat_template.json"));
    sources = TemplatesIn(old);
    RETURN_IF_ERROR(old.status());
  }
  return sources;
}

void ReadNamedTokens(const Settings& settings, Named& tokens) {
  for (const std::string& key : settings.Keys()) {
    if (!key.ends_with("_token")) continue;
    if (settings.IsNull(key)) tokens.erase(key);
    if (settings.IsString(key)) tokens[key] = settings.String(key);
    if (settings.IsObject(key)) tokens[key] = settings.Object(key).String("content");
  }
}

// What a tokenizer class of transformers assumes where its files say nothing.
Named ClassTokens(const std::string& tokenizer_class) {
  if (tokenizer_class.starts_with("LlamaTokenizer")) {
    return {{"bos_token", "<s>"}, {"eos_token", "</s>"}, {"unk_token", "<unk>"}};
  }
  if (tokenizer_class.starts_with("GPT2Tokenizer")) {
    constexpr const char* kOnly = "<|endoftext|>";
    return {{"bos_token", kOnly}, {"eos_token", kOnly}, {"unk_token", kOnly}};
  }
  return {};
}

absl::StatusOr<ChatTemplates> ReadChat(const fs::path& folder) {
  ASSIGN_OR_RETURN(const Settings config,
                   Settings::ReadIfPresent(folder / "tokenizer_config.json"));
  ChatTemplates chat;
  ASSIGN_OR_RETURN(chat.sources, ReadTemplates(folder, config));
  chat.special_tokens = ClassTokens(config.String("tokenizer_class", ""));
  ReadNamedTokens(config, chat.special_tokens);
  if (config.IsObject("extra_special_tokens")) {
    ReadNamedTokens(config.Object("extra_special_tokens"), chat.special_tokens);
  }
  // transformers takes this key as the sign of a config that has superseded the older file.
  if (!config.Has("added_tokens_decoder")) {
    ASSIGN_OR_RETURN(const Settings old,
                     Settings::ReadIfPresent(folder / "special_tokens_map.json"));
    ReadNamedTokens(old, chat.special_tokens);
    RETURN_IF_ERROR(old.status());
  }
  RETURN_IF_ERROR(config.status());
  return chat;
}

// -1 if the tokenizer names none.
int64_t TokenizerEndId(const TextAssets& assets) {
  const auto end = assets.chat.special_tokens.find("eos_token");
  if (!assets.tokenizer || end == assets.chat.special_tokens.end()) return -1;
  const auto& added = assets.tokenizer->added_tokens;
  const auto by_spelling =
      std::ranges::find(added, end->second, &TokenizerSpec::AddedToken::spelling);
  if (by_spelling != added.end()) return by_spelling->id;
  const auto& tokens = assets.tokenizer->tokens;
  const auto by_text = std::ranges::find(tokens, end->second, &TokenizerSpec::Token::text);
  return by_text == tokens.end() ? -1 : by_text - tokens.begin();
}

absl::StatusOr<GenerationDefaults> ReadGeneration(const fs::path& folder, int64_t tokenizer_end) {
  ASSIGN_OR_RETURN(const Settings config, Settings::ReadIfPresent(folder / kConfigFile));
  const fs::path path = folder / "generation_config.json";
  ASSIGN_OR_RETURN(const Settings own, IsPresent(path) ? Settings::Read(path) : config);
  GenerationDefaults generation = ReadSampling(own, "temperature", "repetition_penalty");
  if (!own.Bool("do_sample", false)) generation.temperature = 0;
  generation.stop_strings = own.Strings("stop_strings");
  const auto too_long = [](const std::string& stop) { return stop.size() > kLongestStopString; };
  if (generation.stop_strings.size() > kMostStopStrings ||
      std::ranges::any_of(generation.stop_strings, too_long)) {
    return Damaged(IsPresent(path) ? path : folder / kConfigFile,
                   Cat("stop_strings exceeds the limit of ", kMostStopStrings, " strings of ",
                       kLongestStopString, " bytes"));
  }
  AddTokenIds(own.Integers("suppress_tokens"), generation.suppressed_tokens);

  constexpr std::string_view kEnd = "eos_token_id";
  const Settings text = TextSettings(config);
  std::vector<int32_t>& ends = generation.end_tokens;
  AddTokenIds({{tokenizer_end}}, ends);
  for (const Settings& declarer : {own, config, text}) AddTokenIds(declarer.Integers(kEnd), ends);
  // The class's default is a guess about the vocabulary, so it is the last resort.
  const Architecture* architecture = FindArchitecture(config);
  if (ends.empty() && !text.IsNull(kEnd) && architecture != nullptr) {
    AddTokenIds(architecture->Defaults().Integers(kEnd), ends);
  }
  RETURN_IF_ERROR(config.status());
  RETURN_IF_ERROR(own.status());
  return generation;
}

}  // namespace

absl::StatusOr<TextAssets> ReadFolderTextAssets(const fs::path& folder) {
  TextAssets assets;
  RETURN_IF_ERROR(SetTokenizer(ReadTokenizerJson(folder), assets));
  ASSIGN_OR_RETURN(assets.chat, ReadChat(folder));
  ASSIGN_OR_RETURN(assets.generation, ReadGeneration(folder, TokenizerEndId(assets)));
  return assets;
}

}  // namespace lathe
