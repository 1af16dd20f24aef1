#include "runtime/text/assets.h"

#include "support/msgpack.h"
#include "support/records.h"
#include "support/status.h"

namespace lathe {

LATHE_SERIALIZED_FIELDS(ChatTemplates, sources, special_tokens)
LATHE_SERIALIZED_FIELDS(GenerationDefaults, temperature, top_k, top_p, min_p, repetition_penalty,
                        end_tokens, suppressed_tokens, stop_strings)

std::string SerializeTextAssets(const TextAssets& assets) {
  std::string bytes;
  AppendBlock(bytes, ToMsgpack(assets.chat));
  AppendBlock(bytes, ToMsgpack(assets.generation));
  AppendBlock(bytes, assets.tokenizer ? assets.tokenizer->Serialize() : "");
  return bytes;
}

absl::StatusOr<TextAssets> ParseTextAssets(std::string_view bytes) {
  RecordReader reader(bytes);
  const std::string_view chat = reader.TakeBlock();
  const std::string_view generation = reader.TakeBlock();
  const std::string_view tokenizer = reader.TakeBlock();
  if (!reader.ok()) return Invalid("the text assets are cut short");

  TextAssets assets;
  ASSIGN_OR_RETURN(assets.chat, FromMsgpack<ChatTemplates>(chat));
  ASSIGN_OR_RETURN(assets.generation, FromMsgpack<GenerationDefaults>(generation));
  if (!tokenizer.empty()) {
    ASSIGN_OR_RETURN(assets.tokenizer, TokenizerSpec::Parse(AsBytes(tokenizer)));
  }
  return assets;
}

}  // namespace lathe
