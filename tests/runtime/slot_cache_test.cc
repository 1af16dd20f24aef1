#include "runtime/experts/slot_cache.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <numeric>
#include <random>
#include <set>

#include "runtime/artifact.h"
#include "runtime/experts/reader.h"
#include "runtime/weights.h"
#include "tests/runtime/fake_gpu.h"
#include "tests/runtime/fixtures.h"

namespace lathe {
namespace {

namespace fs = std::filesystem;
using Ids = std::vector<int32_t>;

// More experts than there are trays. No matrix is whole words or whole blocks.
constexpr int64_t kLayers = 2;
constexpr int64_t kExperts = 40;
constexpr int64_t kStacks = 2;
constexpr int64_t kRows = 453;
constexpr int64_t kMatrixBytes = kRows * kToyRowBytes;
constexpr int64_t kFirstStack = 2;  // The toy has two weights of its own.

// How a file holds the experts.
enum class Form : uint8_t {
  kStacked,
  kInMemory,
  kFused,        // Each expert's matrices follow each other.
  kInterleaved,  // Their rows take turns.
  kTransposed,   // A tensor for each matrix, column by column.
  kConverted,
};

std::string Invert(std::string bytes) {
  for (char& byte : bytes) byte = static_cast<char>(~byte);
  return bytes;
}

const std::string& Source(int64_t layer, int64_t stack, int64_t expert) {
  static const std::vector<std::string> matrices = [] {
    std::mt19937 random(1);
    std::vector<std::string> all(kLayers * kStacks * kExperts, std::string(kMatrixBytes, '\0'));
    for (std::string& matrix : all) std::ranges::generate(matrix, std::ref(random));
    return all;
  }();
  return matrices[(layer * kStacks + stack) * kExperts + expert];
}

Assembly RowsOf(const FileSlice& data) {
  const int64_t rows = std::ssize(data.bytes) / kToyRowBytes;
  return {rows, 1, kToyRowBytes, {{{data, 8 * kToyRowBytes, 8 * kToyRowBytes}}}, rows};
}

// Gives a layer's bytes in the file's order.
std::string Content(Form form, int64_t layer) {
  std::string content;
  const int64_t run = form == Form::kInterleaved ? kToyRowBytes : kMatrixBytes;
  if (form == Form::kFused || form == Form::kInterleaved) {
    for (int64_t at = 0; at < kExperts * kMatrixBytes; at += run) {
      for (int64_t stack = 0; stack < kStacks; ++stack) {
        content.append(Source(layer, stack, at / kMatrixBytes), at % kMatrixBytes, run);
      }
    }
    return content;
  }
  for (int64_t i = 0; i < kStacks * kExperts; ++i) {
    const std::string& matrix = Source(layer, i / kExperts, i % kExperts);
    if (form == Form::kTransposed) {
      for (int64_t at = 0; at < kMatrixBytes; at += 2) {
        content.append(matrix, at / 2 % kRows * kToyRowBytes + at / 2 / kRows * 2, 2);
      }
    } else {
      content += form == Form::kConverted ? Invert(matrix) : matrix;
    }
  }
  return content;
}

Assembly Assemble(Form form, const FileSlice& layer, const FileSlice& own, int64_t stack) {
  if (form == Form::kConverted) {
    return {.rows = kExperts * kRows,
            .blocks = 1,
            .block_bytes = kToyRowBytes,
            .original = std::make_shared<Assembly>(RowsOf(own)),
            .convert = [](Bytes rows, std::byte* out) {
              std::ranges::transform(rows, out, std::bit_not());
            }};
  }
  if (form == Form::kTransposed) {
    Assembly turned = {kExperts * kRows, kToyRowBytes / 2, 2, {}, kRows};
    for (int64_t expert = 0; expert < kExperts; ++expert) {
      const FileSlice matrix = {own.file, own.bytes.subspan(expert * kMatrixBytes, kMatrixBytes)};
      turned.matrices.push_back({{matrix, 16, 16, 16 * kRows}});
    }
    return turned;
  }
  const int64_t run = form == Form::kFused ? kRows : 1;
  Assembly some = RowsOf(layer);
  some.rows /= kStacks;
  some.selection = {stack * run, run, kStacks * run};
  return some;
}

class SlotCacheTest : public ::testing::Test {
 protected:
  SlotCacheTest() { Describe(Form::kStacked); }

  // The first stack of each layer is packed, and the second is used as it lies.
  void Describe(Form form, int64_t device = 0) {
    cache_.reset();
    program_ = ToyProgram();
    program_.gpus.assign(device, "vulkan");
    sources_ = toy_weights_;
    constexpr int64_t kLead = 100;
    constexpr int64_t kStackBytes = kExperts * kMatrixBytes;
    content_ = std::string(kLead, 'x') + Content(form, 0) + Content(form, 1);
    const FileSlice all = form == Form::kInMemory ? FileSlice{nullptr, AsBytes(content_)}
                                                  : folder_.Map(Cat("form", ++files_), content_);
    for (int64_t layer = 0; layer < kLayers; ++layer) {
      const Bytes both =
          all.bytes.subspan(kLead + layer * kStacks * kStackBytes, kStacks * kStackBytes);
      program_.expert_layers.push_back({layer + 10, device, kExperts, 2});
      for (int64_t stack = 0; stack < kStacks; ++stack) {
        const size_t index = program_.weights.size();
        program_.expert_layers.back().weights.push_back(index);
        AddPackedWeight(program_, kExperts * kRows);
        Weight& weight = program_.weights.back();
        weight.source = Cat("stack ", index);
        weight.streamed = true;
        weight.device = device;
        if (stack == 1) weight.kernel = -1;
        const FileSlice own = {all.file, both.subspan(stack * kStackBytes, kStackBytes)};
        const bool plain = form == Form::kStacked || form == Form::kInMemory;
        sources_.slices.push_back(plain ? own : FileSlice());
        if (plain) continue;
        sources_.assemblies[index] =
            std::make_shared<Assembly>(Assemble(form, {all.file, both}, own, stack));
      }
    }
  }
  fs::path Path() const { return folder_ / Cat("form", files_); }

  void Load(Experts experts) {
    cache_.reset();
    loaded_ = {};
    devices_.emplace();
    ASSERT_OK(devices_->Open(program_, 2, FakeGpus({&bench_, program_.gpus.size()})));
    ASSERT_OK(CheckSources(program_, sources_));
    loaded_ = LoadWeights(program_, sources_, *devices_, experts).value();
  }

  void Stream(const RunOptions& options, int64_t shared = 0) {
    Load(Experts::kStreamed);
    const std::vector slots(2, shared);
    cache_ =
        SlotCache::Create(program_, sources_, *devices_, loaded_.addresses, options, slots).value();
  }

  // The experts in a layer's tables, each of which must have the right bytes.
  Ids InTables(int64_t layer) {
    Device& device = (*devices_)[program_.expert_layers[layer].device];
    std::array<Ids, kStacks> present;
    for (int64_t stack = 0; stack < kStacks; ++stack) {
      std::array<DeviceAddress, kExperts> table;
      EXPECT_EQ(device.Download(std::as_writable_bytes(std::span(table)),
                                loaded_.addresses[kFirstStack + layer * kStacks + stack]),
                absl::OkStatus());
      for (int32_t expert = 0; expert < kExperts; ++expert) {
        if (table[expert] == 0) continue;
        present[stack].push_back(expert);
        if (device.info().api != Api::kCpu) EXPECT_EQ(table[expert] % 16, 0);
        std::string found(kMatrixBytes + 2, '\0');
        EXPECT_EQ(device.Download(std::as_writable_bytes(std::span(found)), table[expert]),
                  absl::OkStatus());
        const std::string& source = Source(layer, stack, expert);
        EXPECT_TRUE(found.starts_with(stack == 0 && inverted_ ? Invert(source) : source))
            << "layer " << layer << ", stack " << stack << ", expert " << expert;
      }
    }
    EXPECT_EQ(present[0], present[1]);
    return present[0];
  }

  // Runs the waves of a fetch, which must give each of `ids` once.
  absl::Status Finish(int64_t layer, const Ids& ids) {
    std::multiset<int32_t> seen;
    while (true) {
      ASSIGN_OR_RETURN(const bool more, cache_->NextWave());
      if (!more) break;
      const Ids wave = InTables(layer);
      EXPECT_FALSE(wave.empty());
      seen.insert(wave.begin(), wave.end());
    }
    const std::set distinct(ids.begin(), ids.end());
    EXPECT_THAT(seen, ::testing::ElementsAreArray(distinct));
    return absl::OkStatus();
  }

  absl::Status Use(int64_t layer, const Ids& ids) {
    cache_->Fetch(layer, ids);
    return Finish(layer, ids);
  }

  int64_t Misses(int64_t layer, const Ids& ids) {
    cache_->Drain();
    EXPECT_EQ(Use(layer, ids), absl::OkStatus());
    return cache_->Drain().misses;
  }

  // Narrow and wide fetches, with hints that are right and wrong, and fetches that are given up.
  void Churn(int rounds) {
    const auto draw = [&](int64_t count) {
      Ids ids(count);
      for (int32_t& id : ids) id = std::min(random_() % kExperts, random_() % kExperts);
      return ids;
    };
    Ids ids = draw(200);
    for (int round = 0; round < rounds; ++round) {
      const int64_t layer = round % kLayers;
      const Ids next = draw(1 + random_() % 6);
      cache_->Fetch(layer, ids);
      cache_->Hint(1 - layer, Join(draw(2), {next.back()}));
      if (round % 7 == 3) {
        ASSERT_OK(cache_->NextWave().status());
        cache_->Abandon();
      } else {
        ASSERT_OK(Finish(layer, ids));
      }
      ids = next;
    }
  }

  void Compile(const std::vector<Program>& programs, size_t target = 0) {
    cache_.reset();
    ASSERT_OK(
        WriteArtifact(folder_ / "artifact", std::vector<ArtifactPart>{{programs, sources_}}, ""));
    const Artifact artifact = OpenArtifact(folder_ / "artifact").value();
    program_ = artifact.targets.at(target).program;
    sources_ = artifact.targets.at(target).weights;
  }

  static Ids All() {
    Ids ids(kExperts);
    std::iota(ids.begin(), ids.end(), 0);
    return ids;
  }

  ScratchFolder folder_;
  const WeightSources toy_weights_ = ToyWeights(folder_);
  int files_ = 0;
  std::string content_;
  bool inverted_ = true;
  std::mt19937 random_{2};
  Program program_;
  WeightSources sources_;
  GpuBench bench_;
  std::optional<DeviceSet> devices_;
  LoadedWeights loaded_;
  std::unique_ptr<SlotCache> cache_;
};

TEST_F(SlotCacheTest, EveryFormOfFileGivesTheResidentBytes) {
  using enum Form;
  for (const Form form : {kStacked, kInMemory, kFused, kInterleaved, kTransposed, kConverted}) {
    for (const int64_t device : {0, 1}) {
      SCOPED_TRACE(Cat("form ", static_cast<int>(form), ", device ", device));
      Describe(form, device);
      Load(Experts::kResident);
      EXPECT_EQ(InTables(1), All());
      Stream({.expert_slots = 3});
      EXPECT_TRUE(loaded_.in_place.empty());
      EXPECT_TRUE(InTables(1).empty());
      Churn(6);
    }
  }
}

TEST_F(SlotCacheTest, AnyNumberOfSlotsWorksWithAnyPolicyAndAdvice) {
  for (const int64_t slots : {1, 2, 5, 1000}) {
    for (const std::string advice : {"off", "on", "adaptive"}) {
      SCOPED_TRACE(Cat(slots, " slots, advice ", advice));
      const bool shared = random_() % 2 == 0;
      Stream({.expert_slots = shared ? 0 : slots,
              .expert_policy = advice == "on" ? "lru" : "lfu",
              .read_advice = advice},
             slots);
      Churn(24);
      const ExpertTelemetry counted = cache_->Drain();
      EXPECT_EQ(counted.advised_bytes > 0, advice != "off");
      if (advice == "on") EXPECT_EQ(counted.direct_bytes, 0);
    }
  }
}

TEST_F(SlotCacheTest, AGpusSlotsMayTakeSeveralAllocations) {
  Describe(Form::kStacked, 1);
  bench_.info.max_allocation = 3 * SlotCache::SlotBytes(program_, 0);
  Stream({}, 7);
  Churn(12);
}

TEST_F(SlotCacheTest, ThePolicyChoosesWhoLeaves) {
  for (const std::string policy : {"lfu", "LRU"}) {
    Stream({.expert_slots = 2, .expert_policy = policy});
    for (const int32_t id : {1, 1, 1, 2, 3}) ASSERT_OK(Use(0, {id}));
    EXPECT_EQ(Misses(0, {1}), policy == "lfu" ? 0 : 1);
  }
  // An expert's count outlives its slot, and of two equal counts the older leaves.
  Stream({.expert_slots = 2});
  for (const Ids& ids : {Ids{1}, {1}, {1}, {2, 3}, {1}, {4}, {5}}) ASSERT_OK(Use(0, ids));
  EXPECT_EQ(Misses(0, {1, 5}), 0);
  for (const Ids& ids : {Ids{1}, {2}, {3}}) ASSERT_OK(Use(1, ids));
  EXPECT_EQ(Misses(1, {2, 3}), 0);
}

TEST_F(SlotCacheTest, OnlySharedSlotsPassBetweenLayers) {
  for (const int64_t own : {0, 2}) {
    Stream({.expert_slots = own}, 4);
    ASSERT_OK(Use(0, {1, 2}));
    ASSERT_OK(Use(1, {1, 2, 3, 4}));
    EXPECT_EQ(Misses(1, {1, 2, 3, 4}), own == 0 ? 0 : 2);
    EXPECT_EQ(Misses(0, {1, 2}), own == 0 ? 2 : 0);
  }
}

TEST_F(SlotCacheTest, ACycleOfLayersThatOverflowsSharedSlotsStillHits) {
  for (const std::string policy : {"lfu", "lru"}) {
    Stream({.expert_policy = policy}, 3);
    for (int round = 0; round < 2 * 10; ++round) ASSERT_OK(Use(round % 2, {1, 2}));
    EXPECT_GE(cache_->Drain().hits, 2 * 9);
  }
}

TEST_F(SlotCacheTest, SlotsThatAreLentComeBackEmpty) {
  Compile({program_});  // Its slots and trays change places.
  Stream({}, 6);
  const Ids six = {1, 2, 3, 4, 5, 6};
  ASSERT_OK(Use(0, six));
  const int64_t free = devices_->cpu().info().free_bytes;
  cache_->Lend(4);
  EXPECT_EQ(devices_->cpu().info().free_bytes, free + 4 * SlotCache::SlotBytes(program_, 0));
  EXPECT_EQ(Misses(0, six), 4);
  cache_->Lend(0);
  EXPECT_EQ(devices_->cpu().info().free_bytes, free);
  EXPECT_EQ(Misses(0, six), 4);
  EXPECT_EQ(Misses(0, six), 0);
}

TEST_F(SlotCacheTest, AWideFetchReadsEachExpertOnceAndKeepsTheMostUsed) {
  Describe(Form::kFused);
  Stream({.expert_slots = 2});
  ASSERT_OK(Use(0, Join(Join({7, 9, 7, 9}, All()), All())));
  const ExpertTelemetry counted = cache_->Drain();
  EXPECT_EQ(counted.hits, 0);
  EXPECT_EQ(counted.misses, kExperts);
  EXPECT_EQ(counted.evictions, kExperts - 2);
  EXPECT_GE(counted.bytes_read, kExperts * kStacks * kMatrixBytes);
  EXPECT_LT(counted.bytes_read, kExperts * (kStacks * kMatrixBytes + MappedFile::kBlockBytes));

  cache_->Fetch(0, Ids{9, -1, 7, kExperts});
  ASSERT_OK(Finish(0, {7, 9}));
  EXPECT_EQ(cache_->telemetry().hits, 2);
  EXPECT_EQ(cache_->Drain().bytes_read, 0);
  EXPECT_EQ(cache_->Drain().hits, 0);
}

TEST_F(SlotCacheTest, AHintIsAHitIfRightAndEvictsNothingIfWrong) {
  Compile({program_});
  Stream({.expert_slots = 2});
  ASSERT_OK(Use(0, {1, 2}));
  const int64_t one_read = cache_->Drain().bytes_read / 2;
  cache_->Hint(0, Ids{1, 3, 4, 4, 5});
  while (cache_->telemetry().bytes_read < 3 * one_read) std::this_thread::yield();
  ASSERT_OK(Use(0, {2, 3}));
  EXPECT_EQ(cache_->hint_outcome().used, 1);
  EXPECT_EQ(cache_->hint_outcome().wasted, 2);
  const ExpertTelemetry counted = cache_->Drain();
  EXPECT_EQ(counted.hits, 2);
  EXPECT_EQ(counted.misses, 0);
  EXPECT_EQ(counted.evictions, 1);
  EXPECT_EQ(counted.bytes_read, 3 * one_read);

  // Hints never take all the trays, which would leave none for the miss whose turn is first.
  Ids ids = All();
  std::ranges::reverse(ids);
  cache_->Hint(1, ids);
  ASSERT_OK(Use(1, All()));
}

TEST_F(SlotCacheTest, AnIoErrorFailsOneFetchAndSpoilsNoSlot) {
  Stream({.expert_slots = 3});
  ASSERT_OK(Use(0, {1, 2}));
  // The file's descriptors are swapped for one that cannot read.
  std::vector<int> descriptors;
  for (const auto& entry : fs::directory_iterator("/proc/self/fd")) {
    std::error_code ignored;
    if (fs::equivalent(entry, Path(), ignored))
      descriptors.push_back(std::stoi(entry.path().filename()));
  }
  const auto reopen = [&](int flags) {
    const int other = open(Path().c_str(), flags);
    for (const int descriptor : descriptors) dup2(other, descriptor);
    close(other);
  };
  reopen(O_WRONLY);
  const absl::Status status = Use(0, {2, 3});
  EXPECT_THAT(status,
              FailsWith("cannot load expert 3 of layer 10: cannot read " + Path().native()));
  EXPECT_THAT(status, FailsWith("check its disk"));
  EXPECT_FALSE(cache_->NextWave().value());
  EXPECT_EQ(Misses(0, {1, 2}), 0);
  reopen(O_RDONLY);
  EXPECT_EQ(Misses(0, {1, 2, 3}), 1);
}

TEST_F(SlotCacheTest, AFileThatChangesFailsEveryReadFromThenOn) {
  for (const bool cut : {false, true}) {
    for (const Form form : {Form::kStacked, Form::kTransposed, Form::kConverted}) {
      Describe(form);
      Stream({.expert_slots = 3, .read_advice = cut ? "off" : "on"});
      ASSERT_OK(Use(1, {1, 2}));
      const auto written = fs::last_write_time(Path());
      if (cut) {
        fs::resize_file(Path(), 5000);
      } else {
        std::fstream(Path(), std::ios::in | std::ios::out) << Invert(content_);
        fs::last_write_time(Path(), written + std::chrono::seconds(2));  // Its clock is coarse.
      }
      for (int again = 0; again < 2; ++again) {
        EXPECT_THAT(Use(1, All()), FailsWith(Cat(Path(), cut ? " was cut short" : " changed")));
        EXPECT_EQ(Misses(1, {1, 2}), 0);
      }
    }
  }
}

TEST_F(SlotCacheTest, AFileThatIsReplacedOrRemovedIsStillRead) {
  fs::rename(folder_.Write("new", Invert(content_)), Path());
  Stream({.expert_slots = 2});
  ASSERT_OK(Use(0, {1, 2}));
  fs::remove(Path());
  ASSERT_OK(Use(0, {3, 4}));
}

TEST_F(SlotCacheTest, AFailedUploadLeavesItsSlotEmpty) {
  Describe(Form::kStacked, 1);
  Stream({.expert_slots = 1});
  ASSERT_OK(Use(0, {1}));
  int uploads = 0;
  bench_.fault = [&](const std::string& call) {
    return call == "Upload" && ++uploads == 2 ? absl::InternalError("bus") : absl::OkStatus();
  };
  EXPECT_THAT(Use(0, {2}), FailsWith("bus"));
  EXPECT_EQ(Misses(0, {1}), 1);
  EXPECT_EQ(Misses(0, {2}), 1);
}

TEST_F(SlotCacheTest, AnArtifactHoldsEachExpertInBlocksOfItsOwn) {
  const std::vector<ArtifactPart> parts = {{{program_}, sources_}};
  Compile({program_});
  const std::string file = ReadFile(folder_ / "artifact").value();
  EXPECT_EQ(file[8], 3);
  EXPECT_EQ(std::ssize(file), ArtifactBytes(parts, ""));
  constexpr int64_t kStride = 3 * 4096;
  constexpr int64_t kSecond = 18 * 256;
  const std::string_view experts =
      std::string_view(file).substr(file.size() - 4096 - kLayers * kExperts * kStride);
  EXPECT_EQ(file.size() % 4096, 0);
  EXPECT_TRUE(experts.starts_with(Invert(Source(0, 0, 0))));
  EXPECT_TRUE(experts.substr((kExperts + 5) * kStride + kSecond).starts_with(Source(1, 1, 5)));

  Load(Experts::kResident);
  EXPECT_EQ(InTables(1), All());
  EXPECT_EQ(loaded_.in_place.size(), program_.weights.size());
  Stream({}, 3);
  ASSERT_OK(Use(1, {5}));
  EXPECT_EQ(cache_->Drain().bytes_read, kSecond + kMatrixBytes);
  Churn(30);

  Compile({program_});
  EXPECT_TRUE(ReadFile(folder_ / "artifact").value() == file);
}

TEST_F(SlotCacheTest, AnArtifactsLaterProgramPacksItsExpertsAgain) {
  Compile({program_, program_}, 1);
  inverted_ = false;
  Load(Experts::kResident);
  EXPECT_EQ(InTables(0), All());
  Stream({.expert_slots = 2});
  Churn(6);
}

TEST_F(SlotCacheTest, EachVariantOfAnArtifactHasItsOwnExperts) {
  const std::vector<ArtifactPart> parts = {{{ToyProgram()}, toy_weights_, {}, Variant{"bf16"}},
                                           {{program_}, sources_, {}, Variant{"int4-sparse"}}};
  ASSERT_OK(WriteArtifact(folder_ / "artifact", parts, ""));
  const Artifact artifact = OpenArtifact(folder_ / "artifact").value();
  EXPECT_EQ(artifact.variants.at(1).precision, "int4-sparse");
  sources_ = artifact.targets.at(1).weights;
  Stream({.expert_slots = 2});
  Churn(6);
}

TEST(ReaderTest, HintsWaitForDemands) {
  const ScratchFolder folder;
  constexpr int64_t kBytes = 4 << 20;
  const auto [file, bytes] = folder.Map("file", std::string(kBytes, 'x'));
  const Mapping memory = Mapping::ForData(2 * kBytes).value();
  Reader::Job demand;
  Reader::Job hint;
  demand.reads = {{file.get(), bytes, memory.data()}};
  hint.reads = {{file.get(), bytes.first(1), memory.data() + kBytes}};
  const auto reader = Reader::Create({ReadWay::kCached}, /*evict=*/true).value();
  for (int64_t round = 0; round < 10; ++round) {
    reader->Start(demand, Reader::Priority::kDemand);
    reader->Start(hint, Reader::Priority::kHint);
    reader->WaitBeyond(2 * round);
    EXPECT_TRUE(reader->Done(demand));
    reader->WaitBeyond(2 * round + 1);
  }
  EXPECT_EQ(reader->counts().bytes, 10 * (kBytes + 1));
}

TEST(ReadTrialTest, TheClearlyFasterWayStaysUntilThatChanges) {
  using enum ReadWay;
  ReadTrial trial({kDirect, kCached, kAdvised});
  // The way that nearly all reads take, once these are the times for a read.
  const auto settled = [&](std::array<double, 3> seconds) {
    std::array<int64_t, 3> reads = {};
    for (int64_t i = 0; i < 2 * ReadTrial::kLongestStay; ++i) {
      const ReadWay way = trial.Next();
      trial.Record(way, 1000, seconds[static_cast<int>(way)]);
      if (i >= ReadTrial::kLongestStay) ++reads[static_cast<int>(way)];
    }
    const auto most = std::ranges::max_element(reads);
    EXPECT_GT(*most, 0.9 * ReadTrial::kLongestStay);
    return static_cast<ReadWay>(most - reads.begin());
  };
  EXPECT_EQ(settled({1, 3, 2}), kDirect);
  EXPECT_EQ(settled({3, 1, 1}), kCached);
  EXPECT_EQ(settled({3, 2, 1}), kAdvised);
  EXPECT_EQ(settled({1.1, 1, 1}), kDirect);
}

}  // namespace
}  // namespace lathe
