#include "ir/parsing.h"

#include <map>

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/SourceMgr.h"
#include "mlir/AsmParser/AsmParser.h"
#include "mlir/AsmParser/AsmParserState.h"

namespace lathe {
namespace {

// MLIR recurses at every bracket, alias and affine operator, the last of which no dump has. Gives
// the first place that may lie too deep, or null.
const char* TooDeep(llvm::StringRef text) {
  constexpr int kDeepest = 64;
  int depth = 0;
  std::map<llvm::StringRef, int> alias_depths;
  llvm::StringRef defined;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text.substr(i).starts_with("->")) {
      ++i;
    } else if (text.substr(i).starts_with("//")) {
      i = std::min(text.find('\n', i), text.size());
    } else if (text[i] == '"') {
      for (++i; i < text.size() && text[i] != '"'; ++i) i += text[i] == '\\' ? 1 : 0;
    } else if (text.substr(i).starts_with("affine_map") ||
               text.substr(i).starts_with("affine_set")) {
      return &text.data()[i];
    } else if (llvm::StringRef("#!%@").contains(text[i])) {
      const auto in_name = [](char c) {
        return llvm::isAlnum(c) || llvm::StringRef("_$.-").contains(c);
      };
      const llvm::StringRef name =
          text.substr(i, 1 + text.substr(i + 1).take_while(in_name).size());
      if (depth == 0 && text.substr(i + name.size()).ltrim().starts_with("=")) {
        alias_depths[defined = name] = 0;
      } else if (name != defined && alias_depths.contains(name)) {
        const int reach = alias_depths[name] + depth + 1;
        if (reach > kDeepest) return &text.data()[i];
        alias_depths[defined] = std::max(alias_depths[defined], reach);
      }
      i += name.size() - 1;
    } else if (llvm::StringRef("([{<").contains(text[i]) && ++depth > kDeepest) {
      return &text.data()[i];
    } else if (llvm::StringRef(")]}>").contains(text[i])) {
      depth = std::max(depth - 1, 0);
    }
  }
  return nullptr;
}

}  // namespace

mlir::OwningOpRef<mlir::ModuleOp> ParseModule(llvm::StringRef text, const std::string& name,
                                              mlir::MLIRContext* context) {
  llvm::SourceMgr source;
  source.AddNewSourceBuffer(llvm::MemoryBuffer::getMemBufferCopy(text, name), {});
  text = source.getMemoryBuffer(source.getMainFileID())->getBuffer();
  const auto place = [&](const char* at) -> mlir::Location {
    const auto [line, column] = source.getLineAndColumn(llvm::SMLoc::getFromPointer(at));
    return mlir::FileLineColLoc::get(context, name, line, column);
  };
  const auto refuse = [&](const char* at, const char* why) {
    mlir::emitError(place(at), why);
    return nullptr;
  };
  if (const size_t mark = text.find(kPartialMark); mark != llvm::StringRef::npos) {
    return refuse(&text.data()[mark],
                  "this dump is filtered or folded, so it is not the whole "
                  "model; dump it without --layer, --phase, --kernel and --fold");
  }
  if (const char* at = TooDeep(text)) {
    return refuse(at, *at == 'a' ? "a model has no affine maps or sets"
                                 : "brackets or aliases nest too deeply");
  }

  mlir::Block top;
  mlir::AsmParserState parsed;
  if (failed(parseAsmSourceFile(source, &top, {context, /*verifyAfterParse=*/false}, &parsed))) {
    return nullptr;
  }
  // The label that a dump gives an op has taken the place of its line and column.
  for (const auto& definition : parsed.getOpDefs()) {
    const mlir::Location at = place(definition.loc.Start.getPointer());
    auto label = mlir::dyn_cast<mlir::NameLoc>(definition.op->getLoc());
    definition.op->setLoc(label ? mlir::Location(mlir::NameLoc::get(label.getName(), at)) : at);
  }
  if (!llvm::hasSingleElement(top) || !mlir::isa<mlir::ModuleOp>(top.front())) {
    return refuse(text.data(), "expected one module, as `lathe inspect --stage graph` prints it");
  }
  auto module = mlir::cast<mlir::ModuleOp>(top.front());
  module->remove();
  return module;
}

}  // namespace lathe
