// encode_matrix FORMAT WIDTH [INPUTS]: turns f32 rows on stdin into blocks on stdout. INPUTS is a
// file of f32 rows to calibrate on.
#include <cstdlib>
#include <iostream>
#include <vector>

#include "quantize/encoder.h"
#include "support/files.h"
#include "support/status.h"

namespace lathe::quantize {
namespace {

std::span<const float> Floats(const std::string& bytes) {
  return {reinterpret_cast<const float*>(bytes.data()), bytes.size() / sizeof(float)};
}

absl::Status Run(const Format& format, int64_t width, const char* inputs_path) {
  ASSIGN_OR_RETURN(const auto pool, ThreadPool::Create(1));
  Moments moments(width);
  if (inputs_path != nullptr) {
    ASSIGN_OR_RETURN(const std::string inputs, ReadFile(inputs_path));
    moments.Add(Floats(inputs), *pool);
  }
  ASSIGN_OR_RETURN(const Metric metric, Metric::Of(moments, *pool));
  ASSIGN_OR_RETURN(const std::string weights, ReadFile("/dev/stdin"));
  const Matrix matrix = Matrix::Of(Floats(weights), width);
  std::vector<std::byte> blocks(matrix.rows * format.Bytes(width));
  RETURN_IF_ERROR(Encode(format, matrix, metric, blocks, *pool).status());
  std::cout << AsText(blocks);
  return absl::OkStatus();
}

}  // namespace
}  // namespace lathe::quantize

int main(int argc, char** argv) {
  const lathe::Format* format = argc >= 3 ? lathe::FindFormat(argv[1]) : nullptr;
  if (format == nullptr) return 2;
  const absl::Status status =
      lathe::quantize::Run(*format, std::strtol(argv[2], nullptr, 10), argv[3]);
  std::cerr << status.message();
  return status.ok() ? 0 : 1;
}
