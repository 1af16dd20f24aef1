#include "api/calibration/sweep.h"

#include <algorithm>
#include <tuple>

#include "runtime/pools.h"
#include "runtime/weights.h"
#include "support/cancellation.h"
#include "support/status.h"

namespace lathe {
namespace {

constexpr Purpose kPurpose = {"calibration", "pass a smaller --calibration-tokens"};

// Every sequence is whole, so a cache is dead after its last launch. Later caches of the same
// layout take its place, and what they find there is as harmless as a truncated sequence's tail.
void OverlayCaches(Program& program) {
  const std::vector<Launch>& launches = program.prefill.launches;
  std::map<int64_t, size_t> last_use;
  for (size_t i = 0; i < launches.size(); ++i) {
    for (const Binding& binding : launches[i].bindings) {
      if (binding.kind == Binding::Kind::kCache) last_use[binding.value] = i;
    }
  }
  const auto layout = [&](int64_t cache) {
    const CacheRegion& c = program.caches[cache];
    return std::tuple(c.pool, c.bytes, c.f16, c.int8, c.keys, c.heads, c.head_size);
  };
  std::vector<int64_t> tenants;  // The cache that is now in each place.
  std::map<Pool, int64_t> ends;
  std::vector<bool> placed(program.caches.size());
  for (size_t i = 0; i < launches.size(); ++i) {
    for (const Binding& binding : launches[i].bindings) {
      if (binding.kind != Binding::Kind::kCache || placed[binding.value]) continue;
      placed[binding.value] = true;
      CacheRegion& cache = program.caches[binding.value];
      const auto dead = std::ranges::find_if(tenants, [&](int64_t tenant) {
        return last_use[tenant] < i && layout(tenant) == layout(binding.value);
      });
      if (dead == tenants.end()) {
        tenants.push_back(binding.value);
        cache.prefill.offset = ends[cache.pool];
        ends[cache.pool] += RoundUp(cache.bytes, kGpuAlignment);
      } else {
        cache.prefill = program.caches[std::exchange(*dead, binding.value)].prefill;
      }
      cache.decode = cache.prefill;
    }
  }
}

}  // namespace

absl::StatusOr<std::unique_ptr<Sweep>> Sweep::Create(CompiledModel model, int threads) {
  if (!model.program.expert_layers.empty()) {
    return absl::InternalError("a sweep fetches no experts; compile without stream-experts");
  }
  RETURN_IF_ERROR(CheckHost(model.program, model.weights));
  RETURN_IF_ERROR(CheckSources(model.program, model.weights));
  std::unique_ptr<Sweep> sweep(new Sweep);
  Program& program = sweep->program_ = std::move(model.program);
  sweep->sources_ = std::move(model.weights);
  sweep->addresses_.resize(program.weights.size());
  // So that no workspace makes room for logits. All batches share one buffer.
  sweep->logits_stride_ = std::exchange(program.logits_stride, 0);
  OverlayCaches(program);
  RETURN_IF_ERROR(sweep->devices_.Open(program, threads, {}));
  sweep->cache_.emplace(program, sweep->devices_, program.max_context);
  return sweep;
}

absl::Status Sweep::AddBatch(std::span<const Window> windows) {
  batches_.push_back(
      {{windows.begin(), windows.end()}, {}, {}, Workspace(program_, devices_, addresses_)});
  Batch& batch = batches_.back();
  for (const Window& window : windows) {
    CachedSequence& sequence = batch.sequences.emplace_back();
    RETURN_IF_ERROR(cache_->Reserve(sequence, std::ssize(window)));
    RETURN_IF_ERROR(cache_->Open(sequence, std::ssize(window)));
    for (int32_t position = 0; const int32_t token : window) {
      if (token < 0 || token >= program_.token_ids()) {
        return Invalid("token id ", token, " is outside the model's vocabulary of ",
                       program_.token_ids(), "; use the model's own tokenizer");
      }
      batch.chunk.Add({token, position++, &sequence, /*wanted=*/true});
    }
  }
  return batch.workspace.Prepare(program_.prefill, batch.chunk, [] {});
}

absl::StatusOr<size_t> Sweep::Fork(size_t batch) {
  const Batch& from = batches_[batch];
  RETURN_IF_ERROR(AddBatch(from.windows));
  const Batch& to = batches_.back();
  const auto copy_arena = [&](Binding::Kind kind, int64_t bytes) {
    std::copy_n(PointerTo(from.workspace.Resolve(0, {kind})), bytes,
                PointerTo(to.workspace.Resolve(0, {kind})));
  };
  const ChunkBuffers arenas(program_, program_.prefill, from.chunk.rows(), from.chunk.span, 0);
  copy_arena(Binding::Kind::kRows, arenas.row_bytes);
  copy_arena(Binding::Kind::kScores, arenas.score_bytes);
  const auto copy_page = [&](Pool pool, const Page* source, const Page* destination) {
    std::copy_n(PointerTo(source->addresses[0]), PageBytes(program_, pool, 0),
                PointerTo(destination->addresses[0]));
  };
  for (size_t i = 0; i < from.sequences.size(); ++i) {
    const CachedSequence& a = from.sequences[i];
    const CachedSequence& b = to.sequences[i];
    for (size_t p = 0; p < a.pages.size(); ++p) copy_page(Pool::kPages, a.pages[p], b.pages[p]);
    for (size_t p = 0; p < a.ring.size(); ++p) copy_page(Pool::kRing, a.ring[p], b.ring[p]);
  }
  return batches_.size() - 1;
}

std::vector<std::string> Sweep::Weights() const {
  std::vector<std::string> names;
  for (const Binding& binding : launch().bindings) {
    if (binding.kind != Binding::Kind::kWeight) continue;
    names.push_back(program_.weights[binding.value].source);
  }
  return names;
}

bool Sweep::Multiplies() const { return program_.kernels[launch().kernel].cost.weight_bytes > 0; }

// A matmul's input is bound before the rows that its epilogue reads.
Activations Sweep::Find(size_t batch, Binding::Content content) const {
  for (const Binding& binding : launch().bindings) {
    if (binding.kind != Binding::Kind::kRows || binding.written > 0) continue;
    if (binding.content != content) continue;
    const Binding& writer = writers_.at(binding.value);
    const std::byte* data = PointerTo(batches_[batch].workspace.Resolve(0, binding));
    return {reinterpret_cast<const float*>(data), batches_[batch].chunk.rows(), writer.written,
            writer.stride / 4};
  }
  return {};
}

absl::StatusOr<Buffer> Sweep::Load(const WeightSources& sources, size_t weight) {
  ASSIGN_OR_RETURN(Buffer buffer,
                   Buffer::Allocate(devices_.cpu(), program_.weights[weight].bytes, kPurpose));
  std::byte* end = PointerTo(buffer.address());
  RETURN_IF_ERROR(StreamWeight(program_, sources, weight, devices_.cpu(), [&](Bytes slice) {
    end = std::ranges::copy(slice, end).out;
    return absl::OkStatus();
  }));
  return buffer;
}

absl::Status Sweep::Substitute(size_t batch, const std::string& weight, const FileSlice& values) {
  for (const Binding& binding : launch().bindings) {
    if (binding.kind != Binding::Kind::kWeight) continue;
    if (program_.weights[binding.value].source != weight) continue;
    WeightSources sources = {std::vector<FileSlice>(program_.weights.size())};
    sources.slices[binding.value] = values;
    Buffer& substitute = substitutes_[{batch, binding.value}];
    ASSIGN_OR_RETURN(substitute, Load(sources, binding.value));
  }
  return absl::OkStatus();
}

absl::Status Sweep::Compute(size_t batch) {
  RETURN_IF_ERROR(CheckCancelled());
  const std::vector<Binding>& bindings = launch().bindings;
  for (const Binding& binding : bindings) {
    if (binding.kind != Binding::Kind::kWeight) continue;
    if (!loaded_.contains(binding.value)) {
      ASSIGN_OR_RETURN(Buffer weight, Load(sources_, binding.value));
      loaded_[binding.value] = std::move(weight);
    }
    const auto other = substitutes_.find({batch, binding.value});
    addresses_[binding.value] =
        (other == substitutes_.end() ? loaded_[binding.value] : other->second).address();
  }
  ASSIGN_OR_RETURN(const LoadedKernel kernel,
                   LoadedKernel::Load(devices_.cpu(), program_.kernels[launch().kernel].stages));
  Dispatch dispatch;
  for (size_t stage = 0; stage < kernel.stages.size(); ++stage) {
    batches_[batch].workspace.Bind(launch(), kernel, stage, dispatch);
    const std::span bound = std::span(dispatch.arguments).last(bindings.size());
    for (size_t i = 0; i < bindings.size(); ++i) {
      if (IsResult(bindings[i])) bound[i] = logits_.address();
    }
    if (dispatch.groups > 0) devices_.cpu().Run(dispatch);
  }
  return absl::OkStatus();
}

absl::Status Sweep::Run(absl::FunctionRef<absl::Status(double done)> visit) {
  for (;; ++next_) {
    RETURN_IF_ERROR(visit(1.0 * next_ / program_.prefill.launches.size()));
    if (std::ranges::any_of(launch().bindings, IsResult)) return absl::OkStatus();
    for (size_t batch = 0; batch < batches(); ++batch) RETURN_IF_ERROR(Compute(batch));
    for (const Binding& binding : launch().bindings) {
      if (binding.kind == Binding::Kind::kRows && binding.written > 0) {
        writers_[binding.value] = binding;
      }
    }
    loaded_.clear();
    substitutes_.clear();
  }
}

absl::StatusOr<Activations> Sweep::Logits(size_t batch) {
  const int64_t rows = batches_[batch].chunk.rows();
  if (const int64_t bytes = 4 * rows * logits_stride_; bytes > logits_.bytes()) {
    ASSIGN_OR_RETURN(logits_, Buffer::Allocate(devices_.cpu(), bytes, kPurpose));
  }
  RETURN_IF_ERROR(Compute(batch));
  return Activations{reinterpret_cast<const float*>(PointerTo(logits_.address())), rows,
                     program_.vocabulary, logits_stride_};
}

}  // namespace lathe
