#include "codegen/cpu/linker.h"

#include <cstring>
#include <vector>

#include "llvm/BinaryFormat/ELF.h"
#include "support/arithmetic.h"
#include "support/status.h"

namespace lathe::cpu {
namespace {

namespace elf = llvm::ELF;

// One object that LLVM has just written, so it needs no validation.
class Object {
 public:
  explicit Object(const std::string& bytes) : bytes_(bytes) {
    const auto header = Read<elf::Elf64_Ehdr>(0, 1)[0];
    sections_ = Read<elf::Elf64_Shdr>(header.e_shoff, header.e_shnum);
    for (const elf::Elf64_Shdr& section : sections_) {
      if (section.sh_type != elf::SHT_SYMTAB) continue;
      symbols_ = Entries<elf::Elf64_Sym>(section);
      names_ = &bytes[sections_[section.sh_link].sh_offset];
    }
  }

  void Place(Image& image) {
    for (elf::Elf64_Shdr& section : sections_) {
      if ((section.sh_flags & elf::SHF_ALLOC) == 0) continue;
      section.sh_addr =
          RoundUp(std::ssize(image.bytes), std::max<int64_t>(section.sh_addralign, 64));
      image.bytes.resize(section.sh_addr);
      image.bytes.append(bytes_, section.sh_offset, section.sh_size);
    }
    for (const elf::Elf64_Sym& symbol : symbols_) {
      if (symbol.getBinding() == elf::STB_GLOBAL && symbol.st_shndx != elf::SHN_UNDEF) {
        image.symbols[names_ + symbol.st_name] = Address(symbol);
      }
    }
  }

  absl::Status Relocate(Image& image) const {
    for (const elf::Elf64_Shdr& section : sections_) {
      if (section.sh_type != elf::SHT_RELA) continue;
      for (const elf::Elf64_Rela& relocation : Entries<elf::Elf64_Rela>(section)) {
        const elf::Elf64_Sym& symbol = symbols_[relocation.getSymbol()];
        const char* name = names_ + symbol.st_name;
        const bool outside = symbol.st_shndx == elf::SHN_UNDEF;
        const bool relative = relocation.getType() == elf::R_X86_64_PC32 ||
                              relocation.getType() == elf::R_X86_64_PLT32;
        if (!relative || (outside && !image.symbols.contains(name))) {
          return absl::InternalError(Cat("generated code needs the address of '", name, "'"));
        }
        const int64_t place = sections_[section.sh_info].sh_addr + relocation.r_offset;
        const int64_t target = outside ? image.symbols[name] : Address(symbol);
        const auto distance = static_cast<int32_t>(target + relocation.r_addend - place);
        std::memcpy(&image.bytes[place], &distance, sizeof distance);
      }
    }
    return absl::OkStatus();
  }

 private:
  template <typename T>
  std::vector<T> Read(size_t offset, size_t count) const {
    std::vector<T> items(count);
    std::memcpy(items.data(), &bytes_[offset], count * sizeof(T));
    return items;
  }

  template <typename T>
  std::vector<T> Entries(const elf::Elf64_Shdr& section) const {
    return Read<T>(section.sh_offset, section.sh_size / sizeof(T));
  }

  int64_t Address(const elf::Elf64_Sym& symbol) const {
    return static_cast<int64_t>(sections_[symbol.st_shndx].sh_addr + symbol.st_value);
  }

  const std::string& bytes_;
  std::vector<elf::Elf64_Shdr> sections_;
  std::vector<elf::Elf64_Sym> symbols_;
  const char* names_ = nullptr;
};

}  // namespace

absl::StatusOr<Image> Link(std::span<const std::string> objects) {
  std::vector<Object> parsed(objects.begin(), objects.end());
  Image image;
  for (Object& object : parsed) object.Place(image);
  for (const Object& object : parsed) RETURN_IF_ERROR(object.Relocate(image));
  return image;
}

}  // namespace lathe::cpu
