#include <nlohmann/json.hpp>

#include "runtime/compile_cache.h"
#include "support/parsers.h"
#include "tools/cli/commands.h"
#include "tools/cli/console.h"

namespace lathe::cli {
namespace {

class Cache : public Command {
 public:
  void Declare(Options& options) override {
    options.push_back({.names = "ACTION",
                       .value = "NAME",
                       .help = "list or clear",
                       .parse = Choice(action_, {"list", "clear"}),
                       .required = true});
  }

  absl::Status Run() override { return action_ == "list" ? List() : Clear(); }

 private:
  absl::Status List() const {
    ASSIGN_OR_RETURN(const auto entries, cache_.List());
    Table table;
    Json list = Json::array();
    int64_t bytes = 0;
    for (const CompileCache::Entry& entry : entries) {
      const std::string content =
          entry.target.empty() ? "unusable" : Cat(entry.target, ", ", entry.precision);
      table.emplace_back(entry.path.filename(), Cat(content, ", ", FormatBytes(entry.bytes)));
      list.push_back({{"path", entry.path.string()},
                      {"bytes", entry.bytes},
                      {"target", entry.target},
                      {"precision", entry.precision}});
      bytes += entry.bytes;
    }
    if (json)
      return PrintJson({{"folder", cache_.folder().string()}, {"bytes", bytes}, {"entries", list}});
    Notify(Cat(cache_.folder(), " holds ", FormatBytes(bytes), " of programs"));
    return PrintTable(table);
  }

  absl::Status Clear() const {
    ASSIGN_OR_RETURN(const int64_t removed, cache_.Clear());
    if (json) return PrintJson({{"folder", cache_.folder().string()}, {"removed", removed}});
    Notify(Cat("entries removed from ", cache_.folder(), ": ", removed));
    return absl::OkStatus();
  }

  CompileCache cache_;
  std::string action_;
};

}  // namespace

NamedCommand CacheCommand() {
  return {"cache", "List or clear the compile cache", std::make_shared<Cache>()};
}

}  // namespace lathe::cli
