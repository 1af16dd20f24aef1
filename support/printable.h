// Keeps text from files and servers from steering a terminal.
#pragma once

#include <string>
#include <string_view>

namespace lathe {

// Of ASCII's, line ends and tabs included, or of Latin-1's as UTF-8 spells them.
bool HasControlCharacter(std::string_view text);

// Spells the bytes of such characters like \x1b, but for line ends and tabs.
std::string Printable(std::string_view text);

}  // namespace lathe
