// A small template in each family's format, and ways to read a reply.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <nlohmann/json.hpp>
#include <ostream>
#include <string>
#include <vector>

#include "runtime/markup/markup.h"
#include "support/json.h"

namespace lathe {

inline void PrintTo(const ReplyPiece& piece, std::ostream* out) {
  *out << static_cast<int>(piece.kind) << ":" << piece.name << "`" << piece.text << "`";
}

struct Family {
  // Renders the last message as its model would write it.
  std::string Template() const;

  std::string name;
  std::string reasoning;  // Jinja for `thought`.
  std::string call;       // For the call `f`.
  std::string before_calls;
  std::string after_calls;
  std::string before_content;
  bool parallel = true;
  bool remarks = true;  // Content may come before a call.
};

inline void PrintTo(const Family& family, std::ostream* out) { *out << family.name; }

const std::vector<Family>& Families();
const Family& FamilyNamed(std::string_view name);

const Json& Tools();
// For Tools()[0], with what is hard to write between markers.
const Json& Arguments();
Json Call(const std::string& name, const Json& arguments);

std::string Written(const Family& family, const Json& message);
ReplyMarkup MarkupOf(const Family& family, const ReplyRules& rules = {.tools = &Tools()},
                     std::string_view prompt = "");

// Joins neighbours of a kind. Fails the test unless every way to cut the text gives the same.
std::vector<ReplyPiece> Parse(const ReplyMarkup& markup, std::string_view text);

}  // namespace lathe
