#include "codegen/cpu/linker.h"

#include <cstring>
#include <vector>

#include "llvm/BinaryFormat/ELF.h"
#include "support/arithmetic.h"
#include "support/status.h"

namespace lathe::cpu {
namespace {

namespace elf = llvm::ELF;

// Makes the 32 bits at `place` refer to `target`, unless that would take an absolute address. Arm
// finds data by its page of 4 KiB and its offset there, so an image must start at such a page.
bool Patch(uint32_t type, int64_t place, int64_t target, std::string& image) {
  uint32_t word = 0;
  std::memcpy(&word, &image[place], sizeof word);
  const int64_t pages = (target >> 12) - (place >> 12);
  const auto offset_in_units = [&](int bytes) { word |= (target & 0xFFF) / bytes << 10; };
  switch (type) {  // The two architectures' numbers do not overlap.
    case elf::R_X86_64_PC32:
    case elf::R_X86_64_PLT32:
    case elf::R_AARCH64_PREL32:
      word = target - place;
      break;
    case elf::R_AARCH64_CALL26:
    case elf::R_AARCH64_JUMP26:
      word |= (target - place) >> 2 & 0x3FFFFFF;
      break;
    case elf::R_AARCH64_ADR_PREL_PG_HI21:
      word |= (pages & 3) << 29 | (pages >> 2 & 0x7FFFF) << 5;
      break;
    case elf::R_AARCH64_ADD_ABS_LO12_NC:
    case elf::R_AARCH64_LDST8_ABS_LO12_NC:
      offset_in_units(1);
      break;
    case elf::R_AARCH64_LDST16_ABS_LO12_NC:
      offset_in_units(2);
      break;
    case elf::R_AARCH64_LDST32_ABS_LO12_NC:
      offset_in_units(4);
      break;
    case elf::R_AARCH64_LDST64_ABS_LO12_NC:
      offset_in_units(8);
      break;
    case elf::R_AARCH64_LDST128_ABS_LO12_NC:
      offset_in_units(16);
      break;
    default:
      return false;
  }
  std::memcpy(&image[place], &word, sizeof word);
  return true;
}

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
        const bool known = !outside || image.symbols.contains(name);
        const int64_t place = sections_[section.sh_info].sh_addr + relocation.r_offset;
        const int64_t target = outside ? image.symbols[name] : Address(symbol);
        if (!known ||
            !Patch(relocation.getType(), place, target + relocation.r_addend, image.bytes)) {
          return absl::InternalError(Cat("generated code needs the address of '", name, "'"));
        }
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
