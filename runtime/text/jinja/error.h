// How the interpreter fails, and the limits that keep any template from crashing or hanging it.
// Operations on values throw Error; template.h and json.h return it as a status.
#pragma once

#include <cstddef>
#include <string>

#include "support/status.h"

namespace lathe::jinja {

inline constexpr size_t kMaxSteps = size_t{1} << 24;
inline constexpr size_t kBytesPerStep = 64;  // So the steps bound memory too, to about 2 GiB.
inline constexpr size_t kMaxTextBytes = size_t{64} << 20;
inline constexpr size_t kMaxItems = size_t{1} << 20;  // Of a list.
inline constexpr size_t kMaxSourceBytes = size_t{1} << 20;
inline constexpr int kMaxNesting = 200;     // Of syntax and of values.
inline constexpr int kMaxRecursion = 1000;  // With kMaxNesting, keeps the stack under 2 MiB.

struct Position {
  int line = 0;  // From 1; 0 until the error reaches code that knows where it is.
  int column = 0;
};

struct Error {
  std::string message;
  Position position;

  absl::Status ToStatus() const;
};

template <typename... Parts>
[[noreturn]] void FailAt(Position position, const Parts&... parts) {
  throw Error{Cat(parts...), position};
}

template <typename... Parts>
[[noreturn]] void Fail(const Parts&... parts) {
  FailAt({}, parts...);
}

// While one lives, its thread may spend this many steps, and no more than any budget around it has
// left. All work that grows with its input is spent. To overspend one empties those around it too.
class Budget {
 public:
  explicit Budget(size_t steps = kMaxSteps);
  Budget(const Budget&) = delete;
  Budget& operator=(const Budget&) = delete;
  ~Budget();

  bool exhausted() const { return bytes_left_ == 0; }

 private:
  friend void SpendBytes(size_t bytes);

  Budget* outer_;
  size_t bytes_;
  size_t bytes_left_;
};

void Spend(size_t steps = 1);
void SpendBytes(size_t bytes);

// Counts one level of recursion for as long as it lives.
class Nested {
 public:
  Nested(int& depth, int limit);
  Nested(const Nested&) = delete;
  Nested& operator=(const Nested&) = delete;
  ~Nested() { --depth_; }

 private:
  int& depth_;
};

void CheckDepth(int depth, int limit = kMaxNesting);
void CheckItems(size_t count);

}  // namespace lathe::jinja
