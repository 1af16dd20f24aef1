#include "runtime/compile_cache.h"

#include "runtime/program_io.h"
#include "support/status.h"

namespace lathe {
namespace {

std::string Versioned(std::string_view key) { return Cat(kFormatVersion, ' ', key); }

std::optional<Program> AsProgram(const std::optional<std::string>& content) {
  if (!content) return std::nullopt;
  absl::StatusOr<Program> program = ParseProgram(*content);
  return program.ok() ? std::optional(*std::move(program)) : std::nullopt;
}

}  // namespace

std::optional<Program> CompileCache::Get(std::string_view key) const {
  return AsProgram(files_.Get("program", Versioned(key)));
}

absl::Status CompileCache::Put(std::string_view key, const Program& program) const {
  return files_.Put("program", Versioned(key), SerializeProgram(program));
}

std::optional<std::string> CompileCache::GetVerdict(std::string_view key) const {
  return files_.Get("evidence", Versioned(key));
}

absl::Status CompileCache::PutVerdict(std::string_view key, std::string_view verdict) const {
  return files_.Put("evidence", Versioned(key), verdict);
}

absl::StatusOr<std::vector<CompileCache::Entry>> CompileCache::List() const {
  ASSIGN_OR_RETURN(const std::vector<CacheFolder::Entry> files, files_.List());
  std::vector<Entry> entries;
  for (const CacheFolder::Entry& file : files) {
    if (file.path.extension() != ".program") continue;
    const Program program = AsProgram(CacheFolder::Read(file.path)).value_or(Program());
    entries.push_back({file, program.target, program.precision});
  }
  return entries;
}

}  // namespace lathe
