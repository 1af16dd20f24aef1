#include <clocale>
#include <ctime>

#include "runtime/text/jinja/builtins.h"
#include "runtime/text/jinja/print.h"

namespace lathe::jinja {
namespace {

Value Range(Args arguments) {
  constexpr size_t kLongest = 100'000;  // As in Jinja's sandbox.
  const auto [first, second, third] = arguments.Bind("start", "stop", "step");
  const int64_t start = second.IsDefined() ? first.AsInteger() : 0;
  const int64_t stop = second.Or(first).AsInteger(), step = third.Or(1).AsInteger();
  if (step == 0) Fail("a range's step is zero");
  List items;
  for (__int128 i = start; step > 0 ? i < stop : i > stop; i += step) {
    if (items.size() == kLongest) Fail("a range exceeds the limit of ", kLongest, " items");
    items.emplace_back(static_cast<int64_t>(i));
  }
  return items;
}

Dict MakeDict(Args arguments) {
  Dict dict;
  for (const Value& source : arguments.positional) {
    for (const Value& item : source.Items()) {
      const List pair = source.Is<Dict>() ? List{item, *Find(source.AsDict(), item)} : item.Items();
      if (pair.size() != 2) item.FailExpected("a pair");
      Set(dict, pair[0], pair[1]);
    }
  }
  for (const auto& [key, value] : arguments.named) Set(dict, key, value);
  return dict;
}

Value RaiseException(Args arguments) { Fail(Str(arguments.Bind("message")[0]).view()); }

Value StrftimeNow(Args arguments) {
  static const locale_t kClassic = newlocale(LC_ALL_MASK, "C", nullptr);
  const auto [format] = arguments.Bind("format");
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  // The space tells an empty result from one that does not fit.
  const std::string pattern = Cat(" ", Str(format).view());
  std::array<char, 1024> buffer{};
  Spend(buffer.size());  // A field of a few bytes may take a system call.
  if (strftime_l(buffer.data(), buffer.size(), pattern.c_str(), &local, kClassic) == 0) {
    Fail("the formatted time exceeds the limit of ", buffer.size(), " bytes");
  }
  return Text(buffer.data() + 1, /*marked=*/!format.AsText().marks().empty());
}

}  // namespace

Dict Globals(std::deque<Namespace>& namespaces) {
  const auto make_namespace = [&namespaces](Args arguments) -> Value {
    Dict attributes = MakeDict(arguments);
    Spend(2 * attributes.size());
    return &namespaces.emplace_back(Namespace{std::move(attributes)});
  };
  return {{"range", Object{Range}},
          {"dict", Object{MakeDict}},
          {"namespace", Object{make_namespace}},
          {"raise_exception", Object{RaiseException}},
          {"strftime_now", Object{StrftimeNow}}};
}

}  // namespace lathe::jinja
