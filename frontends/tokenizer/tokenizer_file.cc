#include "frontends/tokenizer/tokenizer_file.h"

#include <simdjson.h>

#include <nlohmann/json.hpp>

#include "frontends/tokenizer/vocabulary.h"
#include "support/json.h"
#include "support/side_file.h"

namespace lathe {
namespace {

namespace dom = simdjson::dom;

// A value of the wrong type throws, for ReadModel to catch.
template <typename T>
T Setting(dom::object model, std::string_view key, T fallback = {}) {
  const auto value = model[key];
  return value.error() || value.is_null() ? fallback : value.get<T>().value();
}

absl::Status ReadBpe(dom::object model, TokenizerSpec& spec) {
  if (const auto type = Setting<std::string_view>(model, "type", "BPE"); type != "BPE") {
    return Unsupported("the type ", type);
  }
  if (Setting<double>(model, "dropout") != 0) return Unsupported("BPE with dropout");
  for (const char* key : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (!Setting<std::string_view>(model, key).empty()) return Unsupported("BPE with ", key);
  }
  spec.ignore_merges = Setting<bool>(model, "ignore_merges");
  spec.fuse_unknown = Setting<bool>(model, "fuse_unk");
  const bool byte_fallback = Setting<bool>(model, "byte_fallback");

  const dom::object entries = model["vocab"];
  Vocabulary vocabulary(spec, entries.size());
  for (const auto [spelling, id] : entries) {
    if (!id.is_int64()) return Invalid(simdjson::minify(id).substr(0, 40), " is not a token id");
    RETURN_IF_ERROR(vocabulary.Add(spelling, int64_t{id}, byte_fallback));
  }
  for (const dom::element merge : dom::array(model["merges"])) {
    RETURN_IF_ERROR(merge.is_array() && dom::array(merge).size() == 2
                        ? vocabulary.AddMerge(merge.at(0), merge.at(1))
                        : vocabulary.AddMerge(merge));
  }
  if (const auto unknown = Setting<std::string_view>(model, "unk_token"); !unknown.empty()) {
    spec.unknown_token = vocabulary.Find(unknown).value_or(-1);
  }
  return absl::OkStatus();
}

}  // namespace

struct TokenizerFile::Document {
  dom::parser parser;
  dom::element root;
};

absl::StatusOr<TokenizerFile> TokenizerFile::Open(const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(const std::string text, ReadSideFile(path));
  TokenizerFile file;
  file.document_ = std::make_shared<Document>();
  auto& [parser, root] = *file.document_;
  if (parser.parse(text).get(root) != simdjson::SUCCESS) {
    // The slower parser says where a file is wrong, and forgives more, such as a bare NaN.
    ASSIGN_OR_RETURN(const SortedJson tree, ParseJson<SortedJson>(text, path.native()));
    if (const auto error = parser.parse(tree.dump()).get(root)) return Invalid(path, ": ", error);
  }
  return file;
}

std::string TokenizerFile::Part(std::string_view key) const {
  const auto part = document_->root[key];
  return part.error() ? "null" : simdjson::minify(part);
}

absl::Status TokenizerFile::ReadModel(TokenizerSpec& spec) const try {
  return ReadBpe(document_->root["model"], spec);
} catch (const simdjson::simdjson_error& error) {
  return Invalid("malformed (", error.what(), "); get the file again");
}

}  // namespace lathe
