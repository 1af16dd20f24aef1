#include "tests/runtime/fixtures.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstdlib>
#include <fstream>
#include <new>
#include <numeric>

#include "support/records.h"
#include "tests/runtime/fake_gpu.h"

namespace {
std::atomic<int64_t> allocations = 0;
}  // namespace

void* operator new(size_t bytes) {
  ++allocations;
  if (void* memory = std::malloc(bytes)) return memory;
  throw std::bad_alloc();
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t) noexcept { std::free(memory); }

namespace lathe {

int64_t AllocationsSoFar() { return allocations; }

ScratchFolder::ScratchFolder() {
  std::string name = std::filesystem::temp_directory_path() / "lathe tést XXXXXX";
  if (mkdtemp(name.data()) == nullptr) std::abort();
  path_ = name;
}

ScratchFolder::~ScratchFolder() { std::filesystem::remove_all(path_); }

std::filesystem::path ScratchFolder::Write(std::string_view name, std::string_view content) const {
  const std::filesystem::path file = path_ / name;
  std::filesystem::create_directories(file.parent_path());
  std::ofstream(file, std::ios::binary) << content;
  return file;
}

FileSlice ScratchFolder::Map(std::string_view name, std::string_view content) const {
  const auto file = MappedFile::Open(Write(name, content)).value();
  return {file, file->bytes()};
}

std::vector<std::string> ScratchFolder::Names() const {
  std::vector<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(path_)) {
    names.push_back(entry.path().filename());
  }
  std::ranges::sort(names);
  return names;
}

int64_t ProcessMemory(std::string_view field) {
  const std::string status = ReadFile("/proc/self/status").value();
  return std::stoll(status.substr(status.find(field) + field.size() + 1)) * 1024;
}

void ResetPeakMemory() { std::ofstream("/proc/self/clear_refs") << "5"; }

float poison = 0;
int64_t toy_stride = 0;
std::vector<ToyChunk> toy_chunks;

namespace {

enum ToyKernel : uint8_t { kLayer, kPrefillHead, kDecodeHead, kInvert };
constexpr int64_t kRowsPerLoadTask = 3;
constexpr int64_t kToyStride = 64;

using Arguments = void* const*;
using Pages = std::byte* const* const*;

struct LayerArguments {
  const int32_t* tokens;
  const int32_t* positions;
  int64_t cache;
  std::byte* rows;
  uint32_t* hashes;
  std::byte* scores;
  std::byte* more_scores;

  int32_t& Slot(std::byte* const* pages, int64_t position) const {
    std::byte* page = pages[position / kPagePositions];
    return reinterpret_cast<int32_t*>(page + cache)[position % kPagePositions];
  }
};

uint32_t Mix(uint32_t hash, int32_t token) { return (hash * 31 + token + 1) % 100003; }
uint32_t Finish(uint32_t hash, int32_t last) { return last == kPoisonToken ? ~0U : hash; }

void Store(Arguments arguments, int64_t row, void* scratch, int64_t rows, int64_t span,
           Pages pages) {
  const auto& layer = *reinterpret_cast<const LayerArguments*>(arguments);
  layer.Slot(pages[row], layer.positions[row]) = layer.tokens[row];
  if (row != 0) return;
  const auto address = [](const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); };
  toy_chunks.push_back({rows, span, reinterpret_cast<std::byte*>(layer.hashes) - layer.rows,
                        layer.more_scores - layer.scores, pages[0][0],
                        (address(layer.rows) | address(scratch) | address(pages[0][0])) % 64 == 0});
}

void Attend(Arguments arguments, int64_t row, void* scratch, int64_t, int64_t, Pages pages) {
  const auto& layer = *reinterpret_cast<const LayerArguments*>(arguments);
  uint32_t& hash = *static_cast<uint32_t*>(scratch) = 0;
  for (int64_t i = 0; i <= layer.positions[row]; ++i) hash = Mix(hash, layer.Slot(pages[row], i));
  layer.hashes[row] = Finish(hash, layer.tokens[row]);
}

void WriteLogits(Arguments arguments, int64_t from, int64_t to) {
  const uint32_t hash = static_cast<const uint32_t*>(arguments[0])[from];
  const auto* packed = static_cast<const uint8_t*>(arguments[1]);
  const auto* plain = static_cast<const uint8_t*>(arguments[2]);
  float* logits = static_cast<float*>(arguments[3]) + to * toy_stride;
  std::fill_n(logits, kToyStride, NAN);
  for (int i = 0; i < kToyVocabulary; ++i) logits[i] = hash + packed[i] + 256 * plain[i];
  if (hash == ~0U) logits[kToyVocabulary - 1] = poison;
}

void PrefillHead(Arguments arguments, int64_t row, void*, int64_t rows, int64_t, Pages) {
  WriteLogits(arguments, static_cast<const int32_t*>(arguments[4])[row], row);
  if (row == 0) toy_chunks.back().prefill_logits = rows;
}

void DecodeHead(Arguments arguments, int64_t row, void*, int64_t rows, int64_t, Pages) {
  WriteLogits(arguments, row, row);
  if (row == 0) toy_chunks.back().decode_logits = rows;
}

void GreedyHead(Arguments arguments, int64_t row, void*, int64_t, int64_t, Pages) {
  const uint32_t hash = static_cast<const uint32_t*>(arguments[0])[row];
  static_cast<int32_t*>(arguments[1])[row] = hash == ~0U ? -1 : hash % kPoisonToken;
}

void Invert(Arguments arguments, int64_t task, void*, int64_t rows, int64_t, Pages) {
  if (reinterpret_cast<uintptr_t>(arguments[1]) % 64 != 0) std::abort();
  const int64_t end = std::min((task + 1) * kRowsPerLoadTask, rows) * kToyRowBytes;
  for (int64_t i = task * kRowsPerLoadTask * kToyRowBytes; i < end; ++i) {
    static_cast<uint8_t*>(arguments[1])[i] = ~static_cast<const uint8_t*>(arguments[0])[i];
  }
}

}  // namespace

// Appends `movabs rax, function; jmp rax` to the code.
Stage JumpTo(CpuKernel function, Program& program, int64_t rows_per_task) {
  const int64_t entry = std::ssize(program.code);
  program.code += "\x48\xB8";
  AppendInteger(program.code, reinterpret_cast<uintptr_t>(function));
  program.code += "\xFF\xE0";
  return {.name = "stage", .entry = entry, .rows_per_task = rows_per_task, .scratch_bytes = 4};
}

void AddPackedWeight(Program& program, int64_t rows) {
  program.weights.push_back({"packed", rows, rows * kToyRowBytes, rows * kToyRowBytes, kInvert,
                             kRowsPerLoadTask * kToyRowBytes});
}

Program ToyProgram() {
  using enum Binding::Kind;
  Program program = {.target = "x86-64",
                     .cpu_features = {"sse2"},
                     .decode_rows = 2,
                     .row_multiple = 4,
                     .caches = {{744, false, {0, 256}, {0, 256}}},
                     .vocabulary = kToyVocabulary,
                     .logits_stride = kToyStride,
                     .max_context = 1000,
                     .precision = "q8_0",
                     .decisions = {{"target", "x86-64", "as asked"}}};
  program.kernels = {{"layer", {JumpTo(Store, program), JumpTo(Attend, program)}},
                     {"prefill head", {JumpTo(PrefillHead, program)}},
                     {"decode head", {JumpTo(DecodeHead, program)}},
                     {"invert", {JumpTo(Invert, program, kRowsPerLoadTask)}}};
  AddPackedWeight(program, kToyVocabulary / kToyRowBytes);
  program.weights.push_back({"plain", 1, kToyVocabulary, kToyVocabulary});

  const Launch layer = {
      kLayer,
      false,
      {{kTokens}, {kPositions}, {kCache}, {kRows, 0}, {kRows, 16}, {kScores}, {kScores, 1}}};
  toy_stride = kToyStride;
  const std::vector<Binding> head = {{kRows, 16}, {kWeight, 0}, {kWeight, 1}, {kLogits}, {kWanted}};
  program.prefill = {20, 2, {layer, {kPrefillHead, true, head}}};
  program.decode = {20, 2, {layer, {kDecodeHead, true, head}}};
  return program;
}

WeightSources ToyWeights(const ScratchFolder& folder) {
  std::string content;
  for (int i = 0; i < 2 * kToyVocabulary; ++i) content += static_cast<char>(i);
  const auto [file, bytes] = folder.Map("weights", content);
  return {{{file, bytes.first(kToyVocabulary)}, {file, bytes.last(kToyVocabulary)}}};
}

Program PlacedToyProgram(const ToyPlacement& placement, WeightSources& weights) {
  const auto [prefill_layer, prefill_head, decode_layer, decode_head] = placement;
  const int64_t gpus = std::max({prefill_layer, prefill_head, decode_layer, decode_head});
  Program program = ToyProgram();
  program.gpus.assign(gpus, "vulkan");
  for (int64_t i = 0; i < 2 * gpus; ++i) {
    program.weights.push_back(program.weights[i % 2]);
    program.weights.back().device = i / 2 + 1;
    weights.slices.push_back(weights.slices[i % 2]);
  }
  const auto offset = [](int64_t device) { return 256 + 64 * device; };
  program.caches = {{kToyCacheBytes,
                     false,
                     {prefill_layer, offset(prefill_layer)},
                     {decode_layer, offset(decode_layer)}}};

  const auto place = [&](Launch& launch, int64_t device, const std::vector<CpuKernel>& stages) {
    Kernel kernel = {.name = "placed", .device = device};
    for (const CpuKernel stage : stages) {
      kernel.stages.push_back(device > 0 ? FakeStage("toy", stage) : JumpTo(stage, program));
    }
    launch.kernel = std::ssize(program.kernels);
    program.kernels.push_back(kernel);
    for (Binding& binding : launch.bindings) {
      if (binding.kind == Binding::Kind::kWeight) binding.value += 2 * device;
    }
  };
  const auto place_phase = [&](Phase& phase, int64_t layer, int64_t head, CpuKernel function) {
    place(phase.launches[0], layer, {Store, Attend});
    place(phase.launches[1], head, {function});
    if (layer != head) phase.launches[1].transfers = {{layer, 16, 4}};
  };
  program.greedy = program.decode;
  program.greedy.launches[1].bindings = {{Binding::Kind::kRows, 16}, {Binding::Kind::kChoices}};
  place_phase(program.prefill, prefill_layer, prefill_head, PrefillHead);
  place_phase(program.decode, decode_layer, decode_head, DecodeHead);
  place_phase(program.greedy, decode_layer, decode_head, GreedyHead);
  return program;
}

int32_t ToyChoice(const Tokens& history) {
  return std::accumulate(history.begin(), history.end(), 0U, Mix) % kPoisonToken;
}

Logits ToyLogits(const Tokens& history) {
  const uint32_t hash = std::accumulate(history.begin(), history.end(), 0U, Mix);
  Logits logits;
  for (int i = 0; i < kToyVocabulary; ++i) {
    logits.push_back(hash + (255 - i) + 256 * (kToyVocabulary + i));
  }
  return logits;
}

Tokens SomeTokens(int64_t count, int seed) {
  Tokens tokens;
  for (int64_t i = 0; i < count; ++i) tokens.push_back((i * i + i / 7 + seed) % kPoisonToken);
  return tokens;
}

Tokens Join(Tokens first, const Tokens& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

absl::StatusOr<Logits> Feed(Engine& engine, SequenceId sequence, const Tokens& tokens,
                            bool generated) {
  Logits logits;
  RETURN_IF_ERROR(engine.Step({{{sequence, tokens, 1, generated}}}, [&](size_t, int64_t, auto row) {
    logits.assign(row.begin(), row.end());
  }));
  return logits;
}

}  // namespace lathe
