#include "runtime/experts/slot_cache.h"

#include <algorithm>
#include <deque>
#include <tuple>
#include <utility>

#include "runtime/devices/idle_pages.h"
#include "runtime/experts/layout.h"
#include "runtime/experts/reader.h"
#include "runtime/experts/tray.h"
#include "runtime/weights.h"
#include "support/arithmetic.h"
#include "support/names.h"
#include "support/status.h"
#include "support/stopwatch.h"

namespace lathe {
namespace {

// A device's trays take about this much. It is how far reading can get ahead of computing.
constexpr int64_t kTrayBytes = 48 << 20;
constexpr int64_t kFewestTrays = 2;
constexpr int64_t kMostTrays = 32;
// A prompt says less about the next tokens than they do, so a fetch counts as no more rows than
// this.
constexpr double kMostCountedRows = 16;

struct Slot;

struct Expert {
  Slot* slot = nullptr;
  double uses = 0;        // It keeps these when it loses its slot.
  int64_t last_use = 0;   // The number of a fetch, among all
  int64_t last_turn = 0;  // and among those of its layer.
  int64_t layer = 0;
};

struct Slot {
  DeviceAddress address = 0;
  Expert* tenant = nullptr;
  int64_t wave = 0;  // The number of the last that read it.
};

// A tray, and what it is being used for.
struct Load {
  enum class Purpose : uint8_t { kNone, kDemand, kHint };  // With none, reads may still be ending.

  Tray tray;
  Purpose purpose = Purpose::kNone;
  int64_t layer = 0;
  int64_t expert = 0;
};

// What the cache holds for one device.
struct Shelf {
  std::vector<Buffer> buffers;
  int64_t slot_bytes = 0;
  int64_t tray_bytes = 0;
  std::vector<Slot> slots;
  std::deque<Load> loads;
};

struct Layer {
  ExpertLayout layout;
  std::vector<Expert> experts;
  std::span<Slot> slots;  // Those that its experts may take.
  int64_t turns = 0;      // Its fetches so far.
};

struct Miss {
  int64_t expert = 0;
  Slot* slot = nullptr;  // Keeps its tenant until this expert is there.
  Load* load = nullptr;
  bool placed = false;
};

// About what one of a device's experts takes in a tray. The program alone does not tell exactly.
int64_t UsualTrayBytes(const Program& program, int64_t device) {
  int64_t most = 0;
  for (const ExpertLayer& layer : program.expert_layers) {
    if (layer.device != device) continue;
    int64_t bytes = 0;
    for (const int64_t weight : layer.weights) {
      bytes += program.weights[weight].source_bytes / layer.experts + 2 * MappedFile::kBlockBytes;
    }
    most = std::max({most, bytes, ExpertLayout(program, layer).bytes});
  }
  return most;
}

int64_t RoomForTrays(const Program& program, int64_t device) {
  const int64_t bytes = UsualTrayBytes(program, device);
  return std::clamp(kTrayBytes, kFewestTrays * bytes, kMostTrays * bytes);
}

// The ways to try, and the reason.
std::pair<std::vector<ReadWay>, Decision> ChooseWays(std::string_view option, bool direct) {
  const std::string advice = NormalizeName(option);
  const auto decision = [](const char* choice, const char* why) {
    return Decision{"expert reads", choice, why};
  };
  if (advice == "on") {
    return {{ReadWay::kAdvised},
            decision("through the page cache, with advice", "--read-advice on fills that cache")};
  }
  std::vector<ReadWay> ways = {ReadWay::kCached};
  if (advice == "adaptive") ways.push_back(ReadWay::kAdvised);
  if (!direct) {
    return {ways, decision("through the page cache", "the file system allows no direct I/O")};
  }
  ways.insert(ways.begin(), ReadWay::kDirect);
  return {ways, decision("direct, or through the page cache",
                         "each is timed now and then, and the faster is used")};
}

}  // namespace

struct SlotCache::State {
  State(const Program& program, DeviceSet& devices) : program(program), devices(devices) {}

  absl::Status Furnish(int64_t device, int64_t layer_slots, int64_t shared_slots, bool& direct);
  const ExpertLayer& described() const { return program.expert_layers[layer]; }
  Shelf& ShelfOf(int64_t index) { return shelves[program.expert_layers[index].device]; }

  void Count(std::span<const int32_t> ids);
  void ChooseSlots();
  void SettleHints();
  Load* Start(int64_t index, int64_t expert, Load::Purpose purpose);
  bool StartMisses();
  bool Drop(Load& load);
  void EndFetch();
  absl::Status Place(Miss& miss);
  absl::StatusOr<bool> PlaceArrivals();
  absl::Status WriteTables();
  absl::StatusOr<bool> NextWave();
  ExpertTelemetry With(const Reader::Counts& reads) const;

  const Program& program;
  DeviceSet& devices;
  WeightSources sources;
  std::vector<DeviceAddress> tables;  // By weight.
  bool by_frequency = true;
  std::vector<Decision> decisions;
  std::vector<Shelf> shelves;  // By device.
  std::vector<Layer> layers;
  std::deque<IdlePages> lent;  // The CPU's last slots.
  PackingRoom room;
  std::unique_ptr<Reader> reader;  // It ends before the trays and the files do.

  // The current fetch.
  int64_t fetches = 0;
  int64_t waves = 0;
  int64_t layer = 0;
  std::vector<int64_t> hits;  // Until the first wave takes them.
  std::vector<Miss> misses;
  std::vector<int64_t> wave;
  HintOutcome hint_outcome;

  ExpertTelemetry counted;
  Reader::Counts drained;
};

// Allocates a device's slots and trays. It clears `direct` if a file allows no direct reads.
absl::Status SlotCache::State::Furnish(int64_t device, int64_t layer_slots, int64_t shared_slots,
                                       bool& direct) {
  Shelf& shelf = shelves[device];
  std::vector<std::pair<Layer*, int64_t>> shares;
  int64_t count = 0;
  for (size_t i = 0; i < layers.size(); ++i) {
    const ExpertLayer& one = program.expert_layers[i];
    if (one.device != device) continue;
    shelf.slot_bytes = std::max(shelf.slot_bytes, layers[i].layout.bytes);
    shares.emplace_back(&layers[i],
                        std::min(layer_slots > 0 ? layer_slots : one.experts, one.experts));
    count += shares.back().second;
    for (int64_t expert = 0; expert < one.experts; ++expert) {
      Tray tray;
      shelf.tray_bytes = std::max(shelf.tray_bytes, tray.Plan(program, sources, one, expert));
      for (const Reader::Read& read : tray.job.reads) direct &= read.file->AllowsDirectReads();
    }
  }
  if (shares.empty()) return absl::OkStatus();
  if (layer_slots == 0) count = std::clamp<int64_t>(shared_slots, 1, count);

  const Purpose purpose = {"the experts' slots", "pass a smaller --memory or fewer --expert-slots"};
  const int64_t most =
      device == 0 ? count
                  : std::max<int64_t>(Buffer::Largest(devices[device]) / shelf.slot_bytes, 1);
  for (int64_t first = 0; first < count; first += most) {
    const int64_t some = std::min(most, count - first);
    ASSIGN_OR_RETURN(shelf.buffers.emplace_back(),
                     Buffer::Allocate(devices[device], some * shelf.slot_bytes, purpose));
    for (int64_t i = 0; i < some; ++i) {
      shelf.slots.push_back({shelf.buffers.back().address() + i * shelf.slot_bytes});
    }
  }
  std::span<Slot> rest = shelf.slots;
  for (const auto& [owner, share] : shares) {
    owner->slots = layer_slots > 0 ? rest.first(share) : rest;
    if (layer_slots > 0) rest = rest.subspan(share);
  }

  shelf.tray_bytes = std::max(shelf.tray_bytes, shelf.slot_bytes);
  const int64_t trays =
      std::clamp(RoomForTrays(program, device) / shelf.tray_bytes, kFewestTrays, kMostTrays);
  ASSIGN_OR_RETURN(shelf.buffers.emplace_back(),
                   Buffer::Allocate(devices.cpu(), trays * shelf.tray_bytes,
                                    {"reading experts", purpose.remedy}));
  for (int64_t i = 0; i < trays; ++i) {
    shelf.loads.emplace_back().tray.memory =
        PointerTo(shelf.buffers.back().address() + i * shelf.tray_bytes);
  }
  return absl::OkStatus();
}

// Sorts the experts that `ids` name into hits and misses.
void SlotCache::State::Count(std::span<const int32_t> ids) {
  std::vector<Expert>& experts = layers[layer].experts;
  const double rows = static_cast<double>(ids.size()) / static_cast<double>(described().used);
  const double weight = rows > kMostCountedRows ? kMostCountedRows / rows : 1;
  const int64_t turn = ++layers[layer].turns;
  for (const int32_t id : ids) {
    if (id < 0 || id >= std::ssize(experts)) continue;
    Expert& expert = experts[id];
    expert.uses += weight;
    expert.last_turn = turn;
    if (std::exchange(expert.last_use, fetches) == fetches) continue;
    if (expert.slot != nullptr) {
      hits.push_back(id);
    } else {
      misses.push_back({id});
    }
  }
}

// All is settled before any read ends, so what the slots hold never depends on timing or on hints.
// Where the misses outnumber the slots, they take them in turns, and the most used come last to
// stay.
void SlotCache::State::ChooseSlots() {
  if (misses.empty()) return;
  const Layer& own = layers[layer];
  std::ranges::sort(misses, {}, [&](const Miss& miss) {
    return std::pair(own.experts[miss.expert].uses, miss.expert);
  });
  std::vector<Slot*> victims;
  victims.reserve(own.slots.size());
  for (Slot& slot : own.slots) victims.push_back(&slot);
  // Layers come round in a cycle, so the expert that was used longest ago is the next to be asked
  // for. Age therefore counts its own layer's turns, and at equal ages the latest layer gives way.
  const auto worth = [&](const Slot* slot) {
    const bool taken = slot->tenant != nullptr;
    const Expert tenant = taken ? *slot->tenant : Expert();
    const int64_t age = layers[tenant.layer].turns - tenant.last_turn;
    return std::tuple(taken, tenant.last_use == fetches, by_frequency ? tenant.uses : 0, -age,
                      -tenant.last_use, slot);
  };
  const int64_t count = std::min(std::ssize(misses), std::ssize(victims));
  std::ranges::partial_sort(victims, victims.begin() + count, {}, worth);
  for (size_t i = 0; i < misses.size(); ++i) misses[i].slot = victims[i % victims.size()];
}

// Each hint becomes a miss's read, or is dropped.
void SlotCache::State::SettleHints() {
  hint_outcome = {};
  for (Shelf& shelf : shelves) {
    for (Load& load : shelf.loads) {
      if (load.purpose != Load::Purpose::kHint) continue;
      const auto miss = std::ranges::find(misses, load.expert, &Miss::expert);
      if (load.layer != layer || miss == misses.end()) {
        hint_outcome.wasted += Drop(load);
        continue;
      }
      miss->load = &load;
      load.purpose = Load::Purpose::kDemand;
      hint_outcome.used += reader->Promote(load.tray.job);
    }
  }
}

// Null if no tray is free.
Load* SlotCache::State::Start(int64_t index, int64_t expert, Load::Purpose purpose) {
  for (Load& load : ShelfOf(index).loads) {
    if (load.purpose != Load::Purpose::kNone || !reader->Done(load.tray.job)) continue;
    load.purpose = purpose;
    load.layer = index;
    load.expert = expert;
    load.tray.Plan(program, sources, program.expert_layers[index], expert);
    reader->Start(load.tray.job, purpose == Load::Purpose::kHint ? Reader::Priority::kHint
                                                                 : Reader::Priority::kDemand);
    return &load;
  }
  return nullptr;
}

// In order, as far as the trays go. Gives whether every miss has had one.
bool SlotCache::State::StartMisses() {
  return std::ranges::all_of(misses, [&](Miss& miss) {
    if (miss.load == nullptr) miss.load = Start(layer, miss.expert, Load::Purpose::kDemand);
    return miss.load != nullptr;
  });
}

// Gives whether any of it was read.
bool SlotCache::State::Drop(Load& load) {
  load.purpose = Load::Purpose::kNone;
  return reader->Cancel(load.tray.job);
}

void SlotCache::State::EndFetch() {
  for (const Miss& miss : misses) {
    if (miss.load != nullptr && !miss.placed) Drop(*miss.load);
  }
  misses.clear();
  hits.clear();
}

// Moves an expert that has arrived from its tray to its slot.
absl::Status SlotCache::State::Place(Miss& miss) {
  Tray& tray = miss.load->tray;
  RETURN_IF_ERROR(tray.job.status);
  Slot& slot = *miss.slot;
  if (slot.tenant != nullptr) {
    std::exchange(slot.tenant, nullptr)->slot = nullptr;
    ++counted.evictions;
  }
  const Shelf& shelf = ShelfOf(layer);
  const ExpertLayout& layout = layers[layer].layout;
  const int64_t device = described().device;
  if (device == 0 && shelf.tray_bytes == shelf.slot_bytes && tray.HoldsAsLoaded(layout)) {
    tray.memory = PointerTo(std::exchange(slot.address, AddressOf(tray.memory)));
  } else {
    RETURN_IF_ERROR(tray.Pack(layout, {device, slot.address}, devices, room));
  }
  slot.tenant = &layers[layer].experts[miss.expert];
  slot.tenant->slot = &slot;
  miss.placed = true;
  miss.load->purpose = Load::Purpose::kNone;
  return absl::OkStatus();
}

// Adds to the wave each miss that has arrived and whose slot is free. Gives whether there was one.
absl::StatusOr<bool> SlotCache::State::PlaceArrivals() {
  const size_t before = wave.size();
  const size_t turn = layers[layer].slots.size();
  StartMisses();
  for (size_t i = 0; i < misses.size(); ++i) {
    Miss& miss = misses[i];
    const bool free = miss.slot->wave != waves && (i < turn || misses[i - turn].placed);
    if (miss.placed || !free || miss.load == nullptr || !reader->Done(miss.load->tray.job)) {
      continue;
    }
    RETURN_IF_ERROR(WithContext(Place(miss), "cannot load expert ", miss.expert, " of layer ",
                                described().layer));
    miss.slot->wave = waves;
    wave.push_back(miss.expert);
    StartMisses();
  }
  return wave.size() > before;
}

absl::Status SlotCache::State::WriteTables() {
  const Layer& own = layers[layer];
  std::vector<DeviceAddress> table(own.experts.size());
  for (size_t i = 0; i < own.layout.offsets.size(); ++i) {
    for (const int64_t id : wave) table[id] = own.experts[id].slot->address + own.layout.offsets[i];
    RETURN_IF_ERROR(devices[described().device].Upload(tables[described().weights[i]],
                                                       std::as_bytes(std::span(table))));
  }
  return absl::OkStatus();
}

// A wave takes all that is there. So waves are few and large unless the disk is what holds them up.
absl::StatusOr<bool> SlotCache::State::NextWave() {
  ++waves;
  wave.swap(hits);
  hits.clear();
  for (const int64_t id : wave) layers[layer].experts[id].slot->wave = waves;
  while (!std::ranges::all_of(misses, &Miss::placed)) {
    const int64_t finished = reader->finished();
    ASSIGN_OR_RETURN(const bool placed, PlaceArrivals());
    if (placed) continue;
    if (!wave.empty()) break;
    const Stopwatch stall;
    reader->WaitBeyond(finished);
    counted.stall_seconds += stall.seconds();
  }
  if (wave.empty()) return false;
  RETURN_IF_ERROR(WriteTables());
  return true;
}

ExpertTelemetry SlotCache::State::With(const Reader::Counts& reads) const {
  ExpertTelemetry telemetry = counted;
  telemetry.bytes_read = reads.bytes - drained.bytes;
  telemetry.direct_bytes = reads.direct_bytes - drained.direct_bytes;
  telemetry.advised_bytes = reads.advised_bytes - drained.advised_bytes;
  return telemetry;
}

int64_t SlotCache::SlotBytes(const Program& program, int64_t layer) {
  int64_t bytes = 0;
  for (const ExpertLayer& other : program.expert_layers) {
    if (other.device != program.expert_layers[layer].device) continue;
    bytes = std::max(bytes, ExpertLayout(program, other).bytes);
  }
  return bytes;
}

int64_t SlotCache::ReaderBytes(const Program& program) {
  int64_t trays = 0;
  int64_t slice = 0;  // Each of a PackingRoom's two areas holds one.
  for (int64_t device = 0; device <= std::ssize(program.gpus); ++device) {
    trays += RoomForTrays(program, device);
    slice = std::max(slice, std::min(UsualTrayBytes(program, device), Packer::kSliceBytes));
  }
  return trays + 2 * slice;
}

absl::StatusOr<std::unique_ptr<SlotCache>> SlotCache::Create(
    const Program& program, const WeightSources& sources, DeviceSet& devices,
    std::span<const DeviceAddress> weights, const RunOptions& options,
    std::span<const int64_t> shared_slots) {
  auto state = std::make_unique<State>(program, devices);
  state->sources = sources;
  for (size_t i = 0; i < program.weights.size(); ++i) {
    if (program.weights[i].streamed) continue;
    state->sources.slices[i] = {};
    state->sources.assemblies.erase(i);
  }
  state->tables.assign(weights.begin(), weights.end());
  state->by_frequency = NormalizeName(options.expert_policy) != "lru";
  for (const ExpertLayer& layer : program.expert_layers) {
    const Expert unused = {.layer = std::ssize(state->layers)};
    state->layers.push_back({ExpertLayout(program, layer), std::vector(layer.experts, unused)});
  }
  state->shelves = std::vector<Shelf>(devices.size());
  bool direct = true;
  for (int64_t device = 0; device < devices.size(); ++device) {
    const int64_t shared = device < std::ssize(shared_slots) ? shared_slots[device] : 0;
    RETURN_IF_ERROR(state->Furnish(device, options.expert_slots, shared, direct));
  }
  auto [ways, decision] = ChooseWays(options.read_advice, direct);
  state->decisions = {std::move(decision)};
  ASSIGN_OR_RETURN(state->reader,
                   Reader::Create(std::move(ways), !FitsPageCache(program, devices.cpu())));
  return std::unique_ptr<SlotCache>(new SlotCache(std::move(state)));
}

SlotCache::SlotCache(std::unique_ptr<State> state) : state_(std::move(state)) {}
SlotCache::~SlotCache() = default;

void SlotCache::Fetch(int64_t layer, std::span<const int32_t> ids) {
  State& state = *state_;
  state.EndFetch();
  ++state.fetches;
  state.layer = layer;
  state.Count(ids);
  state.ChooseSlots();
  state.SettleHints();
  state.StartMisses();
  state.counted.hits += std::ssize(state.hits) + state.hint_outcome.used;
  state.counted.misses += std::ssize(state.misses) - state.hint_outcome.used;
}

absl::StatusOr<bool> SlotCache::NextWave() {
  absl::StatusOr<bool> more = state_->NextWave();
  if (!more.ok()) Abandon();
  return more;
}

void SlotCache::Abandon() {
  state_->EndFetch();
  state_->SettleHints();
}

// A hint takes a tray and no slot, so a wrong one costs only its read.
void SlotCache::Hint(int64_t layer, std::span<const int32_t> ids) {
  State& state = *state_;
  if (!state.StartMisses()) return;
  const std::vector<Expert>& experts = state.layers[layer].experts;
  const std::deque<Load>& loads = state.ShelfOf(layer).loads;
  // The rest stay for misses, of which the first must always find one.
  int64_t spare =
      std::ssize(loads) / 2 - std::ranges::count(loads, Load::Purpose::kHint, &Load::purpose);
  for (const int32_t id : ids) {
    if (id < 0 || id >= std::ssize(experts) || experts[id].slot != nullptr) continue;
    const auto has_it = [&](const Load& load) {
      return load.purpose != Load::Purpose::kNone && load.layer == layer && load.expert == id;
    };
    if (std::ranges::any_of(loads, has_it)) continue;
    if (spare-- <= 0 || state.Start(layer, id, Load::Purpose::kHint) == nullptr) return;
  }
}

// The slots at the highest addresses go, so that the others keep their huge pages.
void SlotCache::Lend(int64_t count) {
  State& state = *state_;
  const int64_t more = count - std::ssize(state.lent);
  if (more == 0) return;
  state.EndFetch();
  state.lent.clear();
  Shelf& shelf = state.shelves[0];
  std::ranges::sort(shelf.slots, {}, &Slot::address);
  const std::span<Slot> kept = std::span(shelf.slots).first(shelf.slots.size() - count);
  for (Slot& slot : kept) {
    if (slot.tenant != nullptr) slot.tenant->slot = &slot;
  }
  for (Slot& slot : std::span(shelf.slots).last(count)) {
    state.lent.emplace_back(std::span(PointerTo(slot.address), shelf.slot_bytes));
    if (slot.tenant == nullptr) continue;
    std::exchange(slot.tenant, nullptr)->slot = nullptr;
    ++state.counted.evictions;
  }
  for (size_t i = 0; i < state.layers.size(); ++i) {
    if (state.program.expert_layers[i].device == 0) state.layers[i].slots = kept;
  }
  CpuDevice& cpu = state.devices.cpu();
  cpu.LimitGrowth(cpu.info().free_bytes + more * shelf.slot_bytes);
}

SlotCache::HintOutcome SlotCache::hint_outcome() const { return state_->hint_outcome; }

ExpertTelemetry SlotCache::telemetry() const { return state_->With(state_->reader->counts()); }

ExpertTelemetry SlotCache::Drain() {
  const Reader::Counts reads = state_->reader->counts();
  const ExpertTelemetry telemetry = state_->With(reads);
  state_->counted = {};
  state_->drained = reads;
  return telemetry;
}

const std::vector<Decision>& SlotCache::decisions() const { return state_->decisions; }

}  // namespace lathe
