#include "frontends/tokenizer/sentencepiece_model.h"

#include <bit>
#include <functional>
#include <map>
#include <vector>

#include "frontends/tokenizer/vocabulary.h"
#include "runtime/text/tokenizer/limits.h"
#include "support/files.h"
#include "support/status.h"

namespace lathe {
namespace {

// The last of a protocol buffer's fields with each small number. Parsing one that is malformed sets
// `damaged`.
struct Message {
  struct Field {
    uint64_t number = 0;
    std::string_view bytes;
  };

  // Field 1 may repeat: `each_first` gets all of those.
  Message(std::string_view rest, bool& damaged,
          const std::function<void(std::string_view)>& each_first = {}) {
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
      Field field;
      if ((tag & 7) == 0) {
        field.number = varint();
      } else if ((tag & 7) == 2) {
        field.bytes = take(varint());
      } else if ((tag & 7) == 5) {
        for (const uint8_t byte : take(4)) field.number = field.number >> 8 | uint64_t{byte} << 24;
      } else {
        damaged = true;
      }
      if (tag >> 3 < kNumbers) fields[tag >> 3] = field;
      if (tag >> 3 == 1 && each_first) each_first(field.bytes);
    }
  }

  Field Get(uint64_t index, uint64_t default_number = 0) const {
    return fields.contains(index) ? fields.at(index) : Field{default_number};
  }

  static constexpr uint64_t kNumbers = 64;
  std::map<uint64_t, Field> fields;
};

enum ModelField { kTrainer = 2, kNormalizer };
enum PieceField { kSpelling = 1, kScore, kType };
enum TrainerField { kModelType = 3, kSpaceAsSuffix = 24, kBosId = 41 };
enum NormalizerField { kCharacterMap = 2, kDummyPrefix, kRemoveExtraSpaces };
constexpr uint64_t kBpe = 2;

absl::StatusOr<TokenizerSpec> Parse(std::string_view content) {
  bool damaged = false;
  std::vector<std::string_view> spellings;
  std::vector<double> scores;
  std::vector<int64_t> types;
  const Message model(content, damaged, [&](std::string_view bytes) {
    if (spellings.size() > kMaxTokens) return;  // These are enough to be refused.
    const Message piece(bytes, damaged);
    spellings.push_back(piece.Get(kSpelling).bytes);
    scores.push_back(std::bit_cast<float>(static_cast<uint32_t>(piece.Get(kScore).number)));
    types.push_back(piece.Get(kType, kNormalToken).number);
  });
  const Message trainer(model.Get(kTrainer).bytes, damaged);
  const Message normalizer(model.Get(kNormalizer).bytes, damaged);
  if (content.starts_with("\r\n")) {
    return Invalid("its line ends were converted, as if it were text; get the file again");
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
  ASSIGN_OR_RETURN(const auto file, MappedFile::Open(path));
  const std::string_view content = AsText(file->bytes());
  RETURN_IF_ERROR(RefuseLfsPointer(content, path.native()));
  absl::StatusOr<TokenizerSpec> spec = Parse(content);
  RETURN_IF_ERROR(WithContext(spec.status(), path));
  return spec;
}

}  // namespace lathe
