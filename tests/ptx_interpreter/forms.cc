#include "tests/ptx_interpreter/forms.h"

#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "tests/ptx_interpreter/warp.h"

namespace lathe::ptx {
namespace {

void Trap(const Instruction& at, Warp& warp) {
  warp.Fail(at, std::countr_zero(warp.active), kLaunchFailed, "trap");
}

Forms AllForms() {
  Forms forms;
  Add(forms, "bra.uni|", {nullptr, "l", {}, Flow::kBranch});
  Add(forms, "ret|exit", {nullptr, "", {}, Flow::kExit});
  Add(forms, "bar|barrier.sync", {nullptr, "0", {}, Flow::kBarrier});
  Add(forms, "barrier.sync.aligned", {nullptr, "0", {}, Flow::kBarrier});
  Add(forms, "trap", {Trap});
  AddArithmetic(forms);
  AddTransfers(forms);
  AddMatrixProducts(forms);
  return forms;
}

}  // namespace

void Add(Forms& forms, std::string_view pattern, const Form& form) {
  std::vector<std::string> names = {""};
  for (const absl::string_view part : absl::StrSplit(std::string(pattern), '.')) {
    for (const std::string& start : std::exchange(names, {})) {
      for (const absl::string_view choice : absl::StrSplit(part, '|')) {
        names.push_back(absl::StrCat(start, start.empty() || choice.empty() ? "" : ".", choice));
      }
    }
  }
  for (const std::string& name : names) forms.emplace(name, form);
}

std::string VectorOf(char operand, int count) {
  std::string list(1, operand);
  for (int i = 1; i < count; ++i) list += {',', operand};
  return count == 1 ? list : "{" + list + "}";
}

const Form* FindForm(std::string_view name) {
  static const Forms forms = AllForms();
  const auto found = forms.find(std::string(name));
  return found == forms.end() ? nullptr : &found->second;
}

}  // namespace lathe::ptx
