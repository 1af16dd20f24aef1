// Programs on disk: their serialization, artifacts and the compile cache.
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <functional>

#include "runtime/artifact.h"
#include "runtime/compile_cache.h"
#include "runtime/program_io.h"
#include "runtime/text/assets.h"
#include "support/hash.h"
#include "support/records.h"
#include "tests/runtime/fixtures.h"

namespace lathe {
namespace {

using ::testing::ElementsAre;

TEST(ProgramTest, ParsesWhatItSerializesAndNoPartOfIt) {
  const Program program = ToyProgram();
  const std::string bytes = SerializeProgram(program);
  const Program parsed = ParseProgram(bytes).value();
  EXPECT_EQ(parsed.code, program.code);
  EXPECT_EQ(SerializeProgram(parsed), bytes);
  for (size_t size = 0; size < bytes.size(); size += 13) {
    EXPECT_FALSE(ParseProgram(bytes.substr(0, size)).ok());
  }
}

TEST(ProgramTest, RefusesEndlessNestingAndNumbersThatDoNotFit) {
  EXPECT_THAT(ParseProgram(std::string(1000000, '\x91')).status(), FailsWith("levels deep"));
  const std::string bytes = SerializeProgram(ToyProgram());
  // A float, and 257, in place of a binding's kind, which has one byte.
  for (const char* number : {"\xCA\x7F\x11\x11\x11", "\xCD\x01\x01"}) {
    const std::string edited = std::string(bytes).replace(bytes.find("\xA4kind") + 5, 1, number);
    EXPECT_THAT(ParseProgram(edited).status(), FailsWith("no integer of its size"));
  }
}

TEST(ProgramTest, EveryIndexAndOffsetIsChecked) {
  const auto binding = [](Program& p, int launch, int i) -> Binding& {
    return p.decode.launches[launch].bindings[i];
  };
  const std::vector<std::pair<std::string, std::function<void(Program&)>>> cases = {
      {"entry", [](Program& p) { p.kernels[0].stages[0].entry = p.code.size(); }},
      {"units", [](Program& p) { p.kernels[0].stages[0].units = 0; }},
      {"rows_per_task", [](Program& p) { p.kernels[0].stages[0].rows_per_task = 0; }},
      {"scratch_bytes", [](Program& p) { p.kernels[0].stages[0].scratch_bytes = -1; }},
      {"kernel is 4", [](Program& p) { p.weights[0].kernel = 4; }},
      {"one stage", [](Program& p) { p.weights[0].kernel = 0; }},
      {"tasks that fill it", [](Program& p) { p.weights[0].bytes = 61; }},
      {"bytes is 51", [](Program& p) { p.weights[1].bytes = 51; }},
      {"kernel index", [](Program& p) { p.prefill.launches[0].kernel = -1; }},
      {"cache index", [&](Program& p) { binding(p, 0, 2).value = 1; }},
      {"row offset", [&](Program& p) { binding(p, 0, 3).value = 20; }},
      {"score offset", [&](Program& p) { binding(p, 0, 5).value = 2; }},
      {"weight index", [&](Program& p) { binding(p, 1, 1).value = 2; }},
      {"unknown kind", [&](Program& p) { binding(p, 0, 0).kind = Binding::Kind{99}; }},
      {"row_multiple", [](Program& p) { p.row_multiple = 0; }},
      {"logits_stride", [](Program& p) { p.logits_stride = 49; }},
      {"max_context", [](Program& p) { p.max_context = 0; }},
  };
  for (const auto& [message, damage] : cases) {
    Program program = ToyProgram();
    damage(program);
    EXPECT_THAT(ParseProgram(SerializeProgram(program)).status(), FailsWith(message));
  }
}

TEST(ProgramTest, SoIsEverythingAboutDevices) {
  const ScratchFolder folder;
  WeightSources weights = ToyWeights(folder);
  const Program placed = PlacedToyProgram({0, 1, 1, 1}, weights);
  EXPECT_EQ(SerializeProgram(ParseProgram(SerializeProgram(placed)).value()),
            SerializeProgram(placed));
  const auto stage = [](Program& p) -> Stage& { return p.kernels.back().stages[0]; };
  const auto head = [](Program& p) -> Launch& { return p.prefill.launches[1]; };
  const std::vector<std::pair<std::string, std::function<void(Program&)>>> cases = {
      {"no GPU target", [](Program& p) { p.gpus[0] = "glide"; }},
      {"number of devices", [](Program& p) { p.gpus.resize(8, "vulkan"); }},
      {"cache's device", [](Program& p) { p.caches[0].decode.device = 0; }},
      {"cache's pool", [](Program& p) { p.caches[0].pool = Pool{3}; }},
      {"cache's window", [](Program& p) { p.caches[0].pool = Pool::kRing; }},
      {"placed: a device is 2", [](Program& p) { p.kernels.back().device = 2; }},
      {"plain: a device is -1", [](Program& p) { p.weights[1].device = -1; }},
      {"a device is 3", [](Program& p) { p.caches[0].decode.device = 3; }},
      {"cache's place", [](Program& p) { p.caches[0].decode.offset = -4; }},
      {"cache's size", [](Program& p) { p.caches[0].bytes = 6; }},
      {"no code", [&](Program& p) { stage(p).code.clear(); }},
      {"threads", [&](Program& p) { stage(p).threads = 257; }},
      {"tasks_per_group", [&](Program& p) { stage(p).tasks_per_group = 0; }},
      {"scratch_bytes", [&](Program& p) { stage(p).scratch_bytes = 1 << 20; }},
      {"work_per_position", [&](Program& p) { stage(p).work_per_position = -1; }},
      {"no code", [](Program& p) { p.kernels.back().twin.resize(1); }},
      {"only a GPU's", [](Program& p) { p.kernels[0].twin.resize(1); }},
      {"run on the CPU", [](Program& p) { p.weights[0].kernel = p.kernels.size() - 1; }},
      {"weight's device", [&](Program& p) { head(p).bindings[1].value = 0; }},
      {"result's stride", [&](Program& p) { head(p).bindings[0].written = 1; }},
      {"result's width",
       [&](Program& p) { head(p).bindings[3] = {Binding::Kind::kLogits, 0, 65, 256}; }},
      {"a device is 2", [&](Program& p) { head(p).transfers[0].from_device = 2; }},
      {"stays on device", [&](Program& p) { head(p).transfers[0].from_device = 1; }},
      {"transfer's size", [&](Program& p) { head(p).transfers[0].bytes = 8; }},
      {"transfer's offset", [&](Program& p) { head(p).transfers[0].offset = -4; }},
      {"two devices",
       [](Program& p) { p.prefill.launches[0].bindings[0] = {Binding::Kind::kLogits}; }},
      {"greedy: the greedy phase", [](Program& p) { p.greedy = p.decode; }},
      {"decode: the greedy phase", [](Program& p) { p.decode = p.greedy; }},
      {"decode_rows",
       [](Program& p) {
         p.phases_differ = true;
         p.decode_rows = 0;
       }},
  };
  for (const auto& [message, damage] : cases) {
    Program program = placed;
    damage(program);
    EXPECT_THAT(CheckProgram(program), FailsWith(message));
  }
}

TEST(TextAssetsTest, RoundTripWithAndWithoutATokenizer) {
  TextAssets assets = {.chat = {{{"default", "{{ é }}"}}, {{"bos_token", "<s>"}}},
                       .generation = {.top_p = 0.9F, .end_tokens = {2}, .stop_strings = {"\xFF"}}};
  const TextAssets parsed = ParseTextAssets(SerializeTextAssets(assets)).value();
  EXPECT_FALSE(parsed.tokenizer);
  EXPECT_EQ(parsed.chat.sources, assets.chat.sources);
  EXPECT_EQ(parsed.generation.top_p, 0.9F);
  EXPECT_THAT(parsed.generation.stop_strings, ElementsAre("\xFF"));

  assets.tokenizer.emplace().tokens = {{TokenizerSpec::Token::Kind::kText, "a"}};
  const std::string bytes = SerializeTextAssets(assets);
  EXPECT_EQ(ParseTextAssets(bytes).value().tokenizer.value().tokens.at(0).text, "a");
  EXPECT_THAT(ParseTextAssets(bytes.substr(0, bytes.size() - 1)).status(), FailsWith("cut short"));
}

class ArtifactTest : public ::testing::Test {
 protected:
  absl::Status Store(const std::vector<Program>& programs) {
    return WriteArtifact(path_, std::vector<ArtifactPart>{{programs, weights_}}, "text");
  }
  std::string Write() {
    EXPECT_EQ(Store({program_}), absl::OkStatus());
    return ReadFile(path_).value();
  }
  absl::Status Open(std::string_view content) {
    return OpenArtifact(folder_.Write("edited", content)).status();
  }

  ScratchFolder folder_;
  std::filesystem::path path_ = folder_ / "no extension";
  Program program_ = ToyProgram();
  WeightSources weights_ = ToyWeights(folder_);
};

TEST_F(ArtifactTest, RunsFromItsMapping) {
  const std::string content = Write();
  EXPECT_TRUE(IsArtifact(path_));
  EXPECT_FALSE(IsArtifact(folder_ / "weights") || IsArtifact(folder_.path()));
  const Artifact artifact = OpenArtifact(path_).value();
  EXPECT_EQ(AsText(artifact.text_assets.bytes), "text");
  const FileSlice& first = artifact.targets[0].weights.slices[0];
  EXPECT_EQ(first.bytes.data() - first.file->bytes().data(), 4096);
  EXPECT_EQ(artifact.targets[0].weights.slices[1].bytes.data() - first.bytes.data(), 64);
  const auto engine =
      Engine::Create(artifact.targets[0].program, artifact.targets[0].weights, {}).value();
  EXPECT_EQ(Feed(*engine, engine->NewSequence(), {1, 2, 3}).value(), ToyLogits({1, 2, 3}));

  // Writing it again, over the very file that is mapped, gives the same bytes.
  weights_ = artifact.targets[0].weights;
  EXPECT_EQ(Write(), content);
}

TEST_F(ArtifactTest, PacksForAnotherCpuInBoundedMemory) {
  std::string source(80'000'000, '\0');
  for (size_t i = 0; i < source.size(); i += 1009) source[i] = static_cast<char>(i);
  program_.cpu_features = {"avx9000"};
  AddPackedWeight(program_, source.size() / kToyRowBytes);
  weights_.slices.push_back(folder_.Map("large", source));
  ResetPeakMemory();
  const int64_t before = ProcessMemory("VmRSS");
  ASSERT_OK(Store({program_}));
  EXPECT_LT(ProcessMemory("VmHWM") - before, 48 << 20);

  const Artifact artifact = OpenArtifact(path_).value();
  EXPECT_LT(ProcessMemory("VmRSS") - before, 8 << 20);
  std::string packed(source.size(), '\xFF');
  for (size_t i = 0; i < source.size(); i += 1009) packed[i] = static_cast<char>(~i);
  EXPECT_TRUE(AsText(artifact.targets[0].weights.slices[2].bytes) == packed);
  EXPECT_THAT(Engine::Create(artifact.targets[0].program, artifact.targets[0].weights, {}).status(),
              FailsWith("needs avx9000"));
}

TEST_F(ArtifactTest, LaterProgramsPackFromTheFirstsWeights) {
  std::vector programs = {program_, program_};
  std::swap(programs[1].weights[0], programs[1].weights[1]);
  for (Phase* phase : {&programs[1].prefill, &programs[1].decode}) {
    std::swap(phase->launches[1].bindings[1], phase->launches[1].bindings[2]);
  }
  ASSERT_OK(Store(programs));
  const Artifact artifact = OpenArtifact(path_).value();
  const auto& [program, weights, variant] = artifact.targets.at(1);
  EXPECT_EQ(weights.slices[1].bytes.data(), artifact.targets[0].weights.slices[0].bytes.data());

  // The packed weight has now been inverted twice.
  Logits expected = ToyLogits({1});
  for (int i = 0; i < kToyVocabulary; ++i) expected[i] += static_cast<float>(2 * i - 255);
  const auto engine = Engine::Create(program, weights, {}).value();
  EXPECT_EQ(Feed(*engine, engine->NewSequence(), {1}).value(), expected);

  programs[1].weights[0].source = "other";
  EXPECT_THAT(Store(programs), FailsWith("reads tensor other"));
  EXPECT_THAT(Store({}), FailsWith("at least one program"));
}

TEST_F(ArtifactTest, EachVariantHasItsOwnProgramsAndWeights) {
  std::vector<ArtifactPart> parts = {{{program_, program_}, weights_}, {{program_}, weights_}};
  const std::string other(weights_.slices[1].bytes.size(), 'x');
  parts[1].weights.slices[1] = folder_.Map("other", other);
  EXPECT_THAT(WriteArtifact(path_, parts, ""), FailsWith("needs a variant"));
  parts[0].variant = Variant{"bf16", 0.125};
  parts[1].variant = Variant{"int6-bridge", std::nullopt, "a kernel"};
  ASSERT_OK(WriteArtifact(path_, parts, ""));

  const Artifact artifact = OpenArtifact(path_).value();
  ASSERT_EQ(artifact.variants.size(), 2);
  EXPECT_EQ(artifact.variants[0].kl, 0.125);
  EXPECT_EQ(artifact.variants[1].precision, "int6-bridge");
  EXPECT_EQ(artifact.variants[1].kl, std::nullopt);
  EXPECT_EQ(artifact.variants[1].kernel, "a kernel");
  ASSERT_EQ(artifact.targets.size(), 3);
  EXPECT_EQ(artifact.targets[1].variant, 0);
  EXPECT_EQ(AsText(artifact.targets[1].weights.slices[1].bytes), AsText(weights_.slices[1].bytes));
  EXPECT_EQ(artifact.targets[2].variant, 1);
  EXPECT_EQ(AsText(artifact.targets[2].weights.slices[1].bytes), other);

  std::string content = ReadFile(path_).value();
  EXPECT_EQ(content[8], 2);
  content[8] = 1;
  EXPECT_THAT(Open(content), FailsWith("damaged"));
}

TEST_F(ArtifactTest, HasTheDocumentedLayout) {
  const auto file = [](const std::vector<Program>& programs, const std::string& weights) {
    std::string contents;
    AppendBlock(contents, "");
    AppendInteger(contents, programs.size());
    for (const Program& program : programs) AppendBlock(contents, SerializeProgram(program));
    std::string header = "\x89LATHE\r\n";
    AppendInteger(header, 1);
    AppendInteger(header, 40 + contents.size() + weights.size());
    AppendInteger(header, Hash64(contents));
    AppendBlock(header, contents);
    return header + weights;
  };
  const std::string weights = std::string(64, 'a') + std::string(64, 'b');
  Program other = program_;
  const Artifact two = OpenArtifact(folder_.Write("two", file({program_, other}, weights))).value();
  EXPECT_EQ(AsText(two.targets.at(1).weights.slices[1].bytes), std::string(50, 'b'));

  EXPECT_THAT(Open(file({}, weights)), FailsWith("holds no program"));
  EXPECT_THAT(Open(file({program_}, "a")), FailsWith("lies past the end"));
  other.weights[1].source_bytes = other.weights[1].bytes = 500;
  EXPECT_THAT(Open(file({program_, other}, weights)), FailsWith("plain as 500 bytes"));
}

TEST_F(ArtifactTest, DamageBeforeTheWeightsIsCaught) {
  const std::string content = Write();
  for (size_t at = 0; at < 4096; at += at < 64 ? 1 : 63) {
    std::string damaged = content;
    damaged[at] ^= 1;
    EXPECT_THAT(Open(damaged), FailsWith("edited: ")) << at;
  }
}

TEST_F(ArtifactTest, ErrorsNameTheCause) {
  std::string content = Write();
  for (const size_t size : {8UL, 12UL, 39UL, 4096UL, content.size() - 1}) {
    EXPECT_THAT(Open(content.substr(0, size)), FailsWith("truncated")) << size;
  }
  EXPECT_THAT(Open(content + "x"), FailsWith("too long"));
  EXPECT_THAT(Open(""), FailsWith("not a .lathe artifact"));
  EXPECT_THAT(Open("version https://git-lfs.github.com/spec/v1\n"), FailsWith("git lfs pull"));
  EXPECT_EQ(content[8], 1);  // Without variants, older releases read it.
  content[8] = 2;
  EXPECT_THAT(Open(content), FailsWith("damaged"));
  content[8] = 4;
  EXPECT_THAT(Open(content), FailsWith("upgrade lathe"));
}

class CompileCacheTest : public ::testing::Test {
 protected:
  ScratchFolder folder_;
  CompileCache cache_{folder_ / "deep/cache"};
  Program program_ = ToyProgram();
};

TEST_F(CompileCacheTest, FindsAProgramByItsKey) {
  EXPECT_FALSE(cache_.Get("key"));
  EXPECT_TRUE(cache_.List().value().empty());
  ASSERT_OK(cache_.Put("key", program_));
  EXPECT_EQ(SerializeProgram(cache_.Get("key").value()), SerializeProgram(program_));
  EXPECT_FALSE(cache_.Get("other key"));
  EXPECT_EQ(cache_.List().value().at(0).precision, "q8_0");
}

TEST_F(CompileCacheTest, ADamagedEntryIsAMissAndCanBeReplaced) {
  ASSERT_OK(cache_.Put("key", program_));
  const std::string path = cache_.List().value().at(0).path;
  const std::string content = ReadFile(path).value();
  for (size_t at = 0; at < content.size(); at += at < 80 ? 1 : 97) {
    std::string damaged = content;
    damaged[at] ^= 1;
    folder_.Write(path, damaged);
    EXPECT_FALSE(cache_.Get("key")) << at;
    folder_.Write(path, content.substr(0, at));
    EXPECT_FALSE(cache_.Get("key")) << at;
  }
  ASSERT_OK(cache_.Put("key", program_));
  EXPECT_TRUE(cache_.Get("key"));
}

TEST_F(CompileCacheTest, EvictsTheLeastRecentlyUsed) {
  ASSERT_OK(cache_.Put("a", program_));
  const CompileCache small(cache_.folder(), 2 * cache_.List().value().at(0).bytes);
  ASSERT_OK(small.Put("b", program_));
  EXPECT_TRUE(small.Get("a"));
  ASSERT_OK(small.Put("c", program_));
  EXPECT_TRUE(small.Get("a") && small.Get("c"));
  EXPECT_FALSE(small.Get("b"));
}

TEST_F(CompileCacheTest, ClearLeavesOtherFiles) {
  const CompileCache cache(folder_.path());
  folder_.Write("my.program", "mine");
  ASSERT_OK(cache.Put("key", program_));
  EXPECT_EQ(cache.Clear().value(), 1);
  EXPECT_THAT(folder_.Names(), ElementsAre("my.program"));
}

TEST_F(CompileCacheTest, AnUnusableFolderOnlyFailsPut) {
  for (const auto& path : {folder_.Write("file", "") / "cache", std::filesystem::path()}) {
    const CompileCache cache(path);
    EXPECT_THAT(cache.Put("key", program_), FailsWith("set LATHE_CACHE_DIR"));
    EXPECT_FALSE(cache.Get("key"));
  }
}

TEST_F(CompileCacheTest, ProcessesShareIt) {
  std::vector<pid_t> children;
  while (children.size() < 4) {
    children.push_back(fork());
    ASSERT_GE(children.back(), 0);
    if (children.back() > 0) continue;
    for (int i = 0; i < 10; ++i) {
      if (!cache_.Put("key", program_).ok() || !cache_.Get("key")) _exit(1);
    }
    _exit(0);
  }
  for (const pid_t child : children) {
    int status = -1;
    waitpid(child, &status, 0);
    EXPECT_EQ(status, 0);
  }
  EXPECT_EQ(cache_.Clear().value(), 1);
  EXPECT_TRUE(std::filesystem::is_empty(cache_.folder()));
}

TEST(CompileCacheFolderTest, FollowsTheEnvironment) {
  const auto folder = [](const char* own, const char* xdg, const char* home) {
    setenv("LATHE_CACHE_DIR", own, 1);
    setenv("XDG_CACHE_HOME", xdg, 1);
    setenv("HOME", home, 1);
    return CompileCache::DefaultFolder();
  };
  EXPECT_EQ(folder("/own", "/xdg", "/home"), "/own");
  EXPECT_EQ(folder("", "/xdg", "/home"), "/xdg/lathe");
  EXPECT_EQ(folder("", "relative", "/home"), "/home/.cache/lathe");
  EXPECT_EQ(folder("", "", ""), "");
}

}  // namespace
}  // namespace lathe
