#include "runtime/devices/code_names.h"

#include <elf.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <functional>
#include <mutex>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_format.h"
#include "support/names.h"
#include "support/status.h"

// gdb's JIT interface: it stops in this function, and reads this list of object files. The symbols
// are weak, since another JIT in the process may define them too.
extern "C" {
struct JitObject {
  JitObject* next = nullptr;
  JitObject* previous = nullptr;
  const char* bytes = nullptr;
  uint64_t size = 0;
};
struct JitList {
  uint32_t version = 1;
  enum Action : uint32_t { kNone, kAdded, kRemoved } action = kNone;  // NOLINT(*-enum-size)
  JitObject* changed = nullptr;
  JitObject* first = nullptr;
};
// NOLINTBEGIN(*-reserved-identifier, *-identifier-naming)
[[gnu::weak]] JitList __jit_debug_descriptor;
[[gnu::weak, gnu::noinline]] void __jit_debug_register_code() { asm volatile("" ::: "memory"); }
// NOLINTEND(*-reserved-identifier, *-identifier-naming)
}

namespace lathe {
namespace {

#ifdef __aarch64__
constexpr Elf64_Half kMachine = EM_AARCH64;
#else
constexpr Elf64_Half kMachine = EM_X86_64;
#endif

struct NamedRange {
  uint64_t offset;
  uint64_t size;
  std::string name;
};

// A function ends where the next one starts.
std::vector<NamedRange> RangesOf(const Functions& functions, uint64_t end) {
  std::vector<NamedRange> ranges;
  for (const auto& [name, offset] : functions)
    ranges.push_back({static_cast<uint64_t>(offset), 0, name});
  std::ranges::sort(ranges, std::greater(), &NamedRange::offset);
  for (NamedRange& range : ranges) {
    range.size = std::exchange(end, range.offset) - range.offset;
    std::ranges::replace_if(range.name, std::not_fn(absl::ascii_isgraph), '_');
  }
  return ranges;
}

// An ELF file with symbols and no content.
std::string SymbolFile(uint64_t start, uint64_t size, std::span<const NamedRange> ranges) {
  enum Section : uint8_t { kText = 1, kSymbols, kStrings, kSections };
  std::string strings(1, '\0');
  const auto add = [&](const std::string& name) {
    strings += name + '\0';
    return static_cast<Elf64_Word>(strings.size() - name.size() - 1);
  };
  std::vector<Elf64_Sym> symbols(1);
  for (const auto& [offset, length, name] : ranges) {
    symbols.push_back({add(name), ELF64_ST_INFO(STB_GLOBAL, STT_FUNC), 0, kText, offset, length});
  }
  struct {
    Elf64_Ehdr file;
    Elf64_Shdr sections[kSections];
  } head = {{.e_ident = {ELFMAG0, 'E', 'L', 'F', ELFCLASS64, ELFDATA2LSB, EV_CURRENT},
             .e_type = ET_REL,
             .e_machine = kMachine,
             .e_version = EV_CURRENT,
             .e_shoff = sizeof(Elf64_Ehdr),
             .e_ehsize = sizeof(Elf64_Ehdr),
             .e_shentsize = sizeof(Elf64_Shdr),
             .e_shnum = kSections,
             .e_shstrndx = kStrings}};
  const size_t symbol_bytes = symbols.size() * sizeof(Elf64_Sym);
  head.sections[kText] = {add(".text"), SHT_NOBITS, SHF_ALLOC | SHF_EXECINSTR, start, 0, size};
  head.sections[kSymbols] = {.sh_name = add(".symtab"),
                             .sh_type = SHT_SYMTAB,
                             .sh_offset = sizeof(head),
                             .sh_size = symbol_bytes,
                             .sh_link = kStrings,
                             .sh_info = 1,
                             .sh_entsize = sizeof(Elf64_Sym)};
  head.sections[kStrings] = {.sh_name = add(".strtab"),
                             .sh_type = SHT_STRTAB,
                             .sh_offset = sizeof(head) + symbol_bytes,
                             .sh_size = strings.size()};
  return std::string(reinterpret_cast<const char*>(&head), sizeof(head))
      .append(reinterpret_cast<const char*>(symbols.data()), symbol_bytes)
      .append(strings);
}

void TellGdb(JitObject& object, JitList::Action action) {
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  JitList& list = __jit_debug_descriptor;
  if (action == JitList::kAdded) {
    object.next = std::exchange(list.first, &object);
    if (object.next) object.next->previous = &object;
  } else {
    (object.previous ? object.previous->next : list.first) = object.next;
    if (object.next) object.next->previous = object.previous;
  }
  list.action = action;
  list.changed = &object;
  __jit_debug_register_code();
}

bool PerfMapIsWanted() {
  const char* variable = std::getenv("LATHE_PERF_MAP");
  const std::string value = NormalizeName(variable ? variable : "");
  return value == "1" || value == "true" || value == "on" || value == "yes";
}

// Anyone can guess the name, so only a plain file of this user's, with no other name, is written.
absl::Status TellPerf(uint64_t start, std::span<const NamedRange> ranges) {
  const std::string path = Cat("/tmp/perf-", getpid(), ".map");
  const auto failure = [&](const std::string& why) {
    return absl::FailedPreconditionError(
        Cat("cannot write ", path, ": ", why, "; remove it, or unset LATHE_PERF_MAP"));
  };
  const int file =
      open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0600);
  if (file < 0) return failure(std::generic_category().message(errno));
  const absl::Cleanup close_file = [&] { close(file); };
  struct stat info;
  if (fstat(file, &info) != 0 || !S_ISREG(info.st_mode) || info.st_uid != geteuid() ||
      info.st_nlink != 1) {
    return failure("it is not a plain file of this user's");
  }
  std::string lines;
  for (const auto& [offset, size, name] : ranges) {
    absl::StrAppendFormat(&lines, "%x %x %s\n", start + offset, size, name);
  }
  if (write(file, lines.data(), lines.size()) != std::ssize(lines)) return failure("no room");
  return absl::OkStatus();
}

}  // namespace

struct CodeNames::Entry {
  std::string file;
  JitObject object = {.bytes = file.data(), .size = file.size()};
};

CodeNames::CodeNames() = default;

CodeNames::~CodeNames() {
  if (entry_) TellGdb(entry_->object, JitList::kRemoved);
}

absl::Status CodeNames::Publish(std::span<const std::byte> code, const Functions& functions) {
  const auto start = reinterpret_cast<uintptr_t>(code.data());
  const std::vector<NamedRange> ranges = RangesOf(functions, code.size());
  entry_.reset(new Entry{SymbolFile(start, code.size(), ranges)});
  TellGdb(entry_->object, JitList::kAdded);
  return PerfMapIsWanted() ? TellPerf(start, ranges) : absl::OkStatus();
}

}  // namespace lathe
