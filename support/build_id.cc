#include "support/build_id.h"

#include <link.h>

#include <algorithm>
#include <random>
#include <span>

#include "absl/strings/escaping.h"
#include "support/arithmetic.h"
#include "support/status.h"

namespace lathe {
namespace {

struct Search {
  uintptr_t address;
  std::string id;
};

// NOLINTBEGIN(performance-no-int-to-ptr): the loader gives addresses as integers.
int Visit(dl_phdr_info* object, size_t /*size*/, void* data) {
  Search& search = *static_cast<Search*>(data);
  const std::span segments(object->dlpi_phdr, object->dlpi_phnum);
  const auto holds_address = [&](const ElfW(Phdr) & segment) {
    return search.address - (object->dlpi_addr + segment.p_vaddr) < segment.p_memsz;
  };
  if (std::ranges::none_of(segments, holds_address)) return 0;
  for (const ElfW(Phdr) & segment : segments) {
    if (segment.p_type != PT_NOTE) continue;
    const char* at = reinterpret_cast<const char*>(object->dlpi_addr + segment.p_vaddr);
    for (const char* end = at + segment.p_memsz; at < end;) {
      const auto* note = reinterpret_cast<const ElfW(Nhdr)*>(at);
      const char* content = at + sizeof(*note) + RoundUp(note->n_namesz, 4);
      if (note->n_type == NT_GNU_BUILD_ID)
        search.id = absl::BytesToHexString({content, note->n_descsz});
      at = content + RoundUp(note->n_descsz, 4);
    }
  }
  return 1;
}
// NOLINTEND(performance-no-int-to-ptr)

}  // namespace

std::string BuildId(const void* address) {
  Search search{reinterpret_cast<uintptr_t>(address), ""};
  dl_iterate_phdr(Visit, &search);
  static const std::string unique = Cat(std::random_device()(), '-', std::random_device()());
  return search.id.empty() ? unique : search.id;
}

}  // namespace lathe
