#include "ir/printing.h"

#include "absl/strings/str_format.h"
#include "ir/graph.h"
#include "ir/origin.h"
#include "ir/parsing.h"
#include "ir/selection.h"
#include "ir/value_names.h"
#include "llvm/ADT/StringExtras.h"
#include "mlir/IR/AsmState.h"
#include "support/status.h"

namespace lathe {
namespace {

using mlir::Operation;

// MLIR's own text, with other names and with labels. MLIR can name neither the results of one op
// apart nor alike from layer to layer, and it would print a location for every argument too.
class Lines {
 public:
  explicit Lines(Operation* root) {
    const bool labelled = HasLabels(root);
    mlir::OpPrintingFlags flags;
    flags.assumeVerified().enableDebugInfo(false).printUniqueSSAIDs(labelled);
    mlir::AsmState state(root, flags, &starts_);
    std::string text;
    llvm::raw_string_ostream out(text);
    root->print(out, state);
    for (const llvm::StringRef line : llvm::split(llvm::StringRef(text).rtrim('\n'), '\n')) {
      lines_.push_back(line.str());
    }
    if (labelled) Rename(root, state);
    // MLIR gives an array's floats seven digits, and they need nine to parse back the same.
    root->walk([&](graph::AnglesOp angles) {
      const auto digits = [](float x) { return absl::StrFormat("%.8e", x); };
      ReplaceList(angles, llvm::join(llvm::map_to_vector(angles.getFrequencies(), digits), ", "));
    });
    // Outer ops first, while their lines still end as MLIR ends them.
    root->walk<mlir::WalkOrder::PreOrder>([&](Operation* op) {
      size_t line = First(op);
      const std::string closing = std::string(starts_.at(op).second, ' ') + '}';
      while (lines_[line].ends_with('{')) {
        do ++line;
        while (line + 1 < lines_.size() && !lines_[line].starts_with(closing));
      }
      lasts_[op] = line;
      const std::string label = LabelOf(op->getLoc());
      if (label.empty() || op->hasTrait<mlir::OpTrait::IsTerminator>()) return;
      llvm::raw_string_ostream end(lines_[line]);
      end << " loc(\"";
      llvm::printEscapedString(label, end);
      end << "\")";
    });
  }

  std::string All() const { return llvm::join(lines_, "\n") + '\n'; }

  std::string Selected(mlir::ModuleOp module, const Selection& selection) {
    module.walk([&](graph::AnglesOp angles) {
      ReplaceList(angles, Cat(angles.getFrequencies().size(), " numbers left out"));
    });
    std::string text;
    AppendSelected(module, selection, text);
    return text;
  }

 private:
  size_t First(Operation* op) const { return starts_.at(op).first - 1; }

  void ReplaceList(graph::AnglesOp angles, const std::string& list) {
    std::string& line = lines_[First(angles)];
    const size_t open = line.find(" by [");
    if (open != std::string::npos) line.replace(open, line.find(']', open) - open, " by [" + list);
  }

  // MLIR's numbers are unique, but its words, such as "%ids", recur. The latest definition counts.
  void Rename(Operation* root, mlir::AsmState& state) {
    const llvm::DenseMap<mlir::Value, std::string> names = NameValues(root);
    llvm::StringMap<std::string> spellings;
    // From "%4#1" to its name, and from "%4:2" to the names of both.
    const auto define = [&](mlir::Value value) {
      std::string number;
      llvm::raw_string_ostream out(number);
      value.printAsOperand(out, state);
      spellings[number] = '%' + names.at(value);
      if (!number.ends_with("#0")) return;
      const mlir::ResultRange results = value.getDefiningOp()->getResults();
      spellings[number.substr(0, number.size() - 2) + ':' + std::to_string(results.size())] =
          llvm::join(llvm::map_to_vector(results, [&](mlir::Value v) { return '%' + names.at(v); }),
                     ", ");
    };
    for (const auto& [value, name] : names) define(value);
    size_t line = 0;
    const auto rename_until = [&](size_t end) {
      for (; line < end; ++line) lines_[line] = Renamed(lines_[line], spellings);
    };
    root->walk<mlir::WalkOrder::PreOrder>([&](Operation* op) {
      rename_until(First(op));
      llvm::for_each(op->getResults(), define);
    });
    rename_until(lines_.size());
  }

  // MLIR writes a quote within a string as \22, so every quote starts or ends one.
  static std::string Renamed(llvm::StringRef line, const llvm::StringMap<std::string>& names) {
    std::string renamed;
    bool quoted = false;
    for (size_t at = 0; at < line.size();) {
      size_t end = at + 1;
      quoted ^= line[at] == '"';
      if (line[at] != '%' || quoted) {
        renamed += line[at++];
        continue;
      }
      const auto continues = [&] {
        return llvm::isAlnum(line[end]) || line[end] == '_' || line[end] == '#' ||
               (line[end] == ':' && end + 1 < line.size() && llvm::isDigit(line[end + 1]));
      };
      while (end < line.size() && continues()) ++end;
      const auto name = names.find(line.slice(at, end));
      renamed += name == names.end() ? line.slice(at, end) : llvm::StringRef(name->second);
      at = end;
    }
    return renamed;
  }

  void AppendSelected(Operation* parent, const Selection& selection, std::string& text) const {
    const auto append = [&](size_t first, size_t last) {
      for (size_t line = first; line <= last; ++line) text.append(lines_[line]).push_back('\n');
    };
    append(First(parent), First(parent));
    const auto shown = [&](Operation& op) { return selection.shown.contains(&op); };
    mlir::Block& block = parent->getRegion(0).front();
    for (auto op = block.begin(); op != block.end();) {
      if (const auto next = std::find_if(op, block.end(), shown); next != op) {
        text.append(starts_.at(&*op).second, ' ').append(LeftOut({op, next}, selection));
        op = next;
      } else if (Operation* one = &*op++; IsPhase(one)) {
        AppendSelected(one, selection, text);
      } else {
        append(First(one), lasts_.at(one));
      }
    }
    append(lasts_.at(parent), lasts_.at(parent));
  }

  static std::string LeftOut(llvm::iterator_range<mlir::Block::iterator> ops,
                             const Selection& selection) {
    std::vector<std::string> parts;
    std::map<int, LayerSet> alike;
    int count = 0;
    for (Operation& op : ops) {
      if (IsPhase(&op)) {
        parts.push_back('@' + mlir::SymbolTable::getSymbolName(&op).str());
        continue;
      }
      ++count;
      if (const auto first = selection.folded.find(&op); first != selection.folded.end()) {
        alike[first->second].insert(LayerOf(LabelOf(op.getLoc())));
      }
    }
    if (count > 0) parts.insert(parts.begin(), Cat(count, count == 1 ? " op" : " ops"));
    for (const auto& [first, layers] : alike) {
      parts.push_back(Cat(layers.size() == 1 ? "layer " : "layers ", FormatLayers(layers),
                          ", like layer ", first));
    }
    return "// left out: " + llvm::join(parts, "; ") + '\n';
  }

  std::vector<std::string> lines_;
  mlir::AsmState::LocationMap starts_;  // The line, from 1, and the indentation.
  llvm::DenseMap<Operation*, size_t> lasts_;
};

}  // namespace

bool HasLabels(Operation* op) {
  const auto stop = [](Operation* inner) {
    return LabelOf(inner->getLoc()).empty() ? mlir::WalkResult::advance()
                                            : mlir::WalkResult::interrupt();
  };
  return op->walk(stop).wasInterrupted();
}

std::string PrintOp(Operation* op) { return Lines(op).All(); }

absl::StatusOr<std::string> PrintView(mlir::ModuleOp module, const View& view) {
  if (view.whole()) return PrintOp(module);
  const Selection selection = Select(module, view);
  if (view.filters() && selection.shown.empty()) return View::NothingPasses();
  return "// " + kPartialMark.str() + ": a view, which does not parse back\n" +
         Lines(module).Selected(module, selection);
}

}  // namespace lathe
