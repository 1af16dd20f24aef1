#include "frontends/tokenizer/sentencepiece_model.h"

#include <bit>
#include <map>
#include <vector>

#include "frontends/tokenizer/vocabulary.h"
#include "support/files.h"
#include "support/status.h"

namespace lathe {
namespace {

// A protocol buffer's fields, by number. Parsing one that is malformed sets `damaged`.
struct Message {
  struct Field {
    uint64_t number = 0;
    std::string_view bytes;
  };

  Message(std::string_view rest, bool& damaged) {
    const auto take = [&](uint64_t size) {
      damaged |= size > rest.size();
      const std::string_view taken = rest.substr(0, size);
      rest.remove_prefix(taken.size());
      return taken;
    };
    const auto varint = [&] {
      uint64_t value = 0;
      for (int shift = 0; shift < 64; shift += 7) {
        const std::string_view byte = take(1);
        if (byte.empty()) break;
        value |= uint64_t{byte[0] & 0x7Fu} << shift;
        if ((byte[0] & 0x80) == 0) break;
      }
      return value;
    };
    while (!rest.empty() && !damaged) {
      const uint64_t tag = varint();
      Field& field = fields[tag >> 3].emplace_back();
      if ((tag & 7) == 0) {
        field.number = varint();
      } else if ((tag & 7) == 2) {
        field.bytes = take(varint());
      } else if ((tag & 7) == 5) {
        for (const uint8_t byte : take(4)) field.number = field.number >> 8 | uint64_t{byte} << 24;
      } else {
        damaged = true;
      }
    }
  }

  Field Get(uint64_t index, uint64_t default_number = 0) const {
    return fields.contains(index) ? fields.at(index).back() : Field{default_number};
  }

  std::map<uint64_t, std::vector<Field>> fields;
};

enum ModelField { kPieces = 1, kTrainer, kNormalizer };
enum PieceField { kSpelling = 1, kScore, kType };
enum TrainerField { kModelType = 3, kSpaceAsSuffix = 24, kBosId = 41 };
enum NormalizerField { kCharacterMap = 2, kDummyPrefix, kRemoveExtraSpaces };
constexpr uint64_t kBpe = 2;

absl::StatusOr<TokenizerSpec> Parse(std::string_view content) {
  bool damaged = false;
  Message model(content, damaged);
  const Message trainer(model.Get(kTrainer).bytes, damaged);
  const Message normalizer(model.Get(kNormalizer).bytes, damaged);
  std::vector<std::string_view> spellings;
  std::vector<double> scores;
  std::vector<int64_t> types;
  for (const Message::Field& field : model.fields[kPieces]) {
    const Message piece(field.bytes, damaged);
    spellings.push_back(piece.Get(kSpelling).bytes);
    scores.push_back(std::bit_cast<float>(static_cast<uint32_t>(piece.Get(kScore).number)));
    types.push_back(piece.Get(kType, kNormalToken).number);
  }
  if (damaged || trainer.fields.empty() || normalizer.fields.empty()) {
    return Invalid("this is not a whole SentencePiece model; get the model's tokenizer.json");
  }
  if (trainer.Get(kModelType).number != kBpe || trainer.Get(kSpaceAsSuffix).number ||
      !normalizer.Get(kCharacterMap).bytes.empty() ||
      normalizer.Get(kRemoveExtraSpaces, 1).number) {
    return Invalid("of SentencePiece models, only BPE with no normalization is supported");
  }
  TokenizerSpec spec;
  Vocabulary vocabulary(spec, spellings.size());
  RETURN_IF_ERROR(vocabulary.AddTyped(spellings, types));
  RETURN_IF_ERROR(vocabulary.AddMergesByScore(scores));
  MarkSpaces(spec, normalizer.Get(kDummyPrefix, 1).number);
  if (const int32_t bos = trainer.Get(kBosId, 1).number; bos >= 0) spec.leading_tokens = {bos};
  return spec;
}

}  // namespace

absl::StatusOr<TokenizerSpec> ReadSentencePieceModel(const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(const std::string content, ReadFile(path));
  RETURN_IF_ERROR(RefuseLfsPointer(content, path.native()));
  absl::StatusOr<TokenizerSpec> spec = Parse(content);
  RETURN_IF_ERROR(WithContext(spec.status(), path));
  return spec;
}

}  // namespace lathe
