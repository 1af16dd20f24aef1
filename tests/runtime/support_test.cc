#include <sys/resource.h>
#include <sys/stat.h>

#include <bit>
#include <cmath>
#include <csignal>
#include <nlohmann/json.hpp>
#include <thread>

#include "support/files.h"
#include "support/hash.h"
#include "support/json.h"
#include "support/names.h"
#include "support/unaligned.h"
#include "tests/runtime/fixtures.h"

namespace lathe {
namespace {

using ::testing::ElementsAre;

absl::Status WriteAtomically(const std::filesystem::path& path, std::string_view content) {
  ASSIGN_OR_RETURN(AtomicFile file, AtomicFile::Create(path));
  RETURN_IF_ERROR(file.Append(AsBytes(content)));
  return file.Commit();
}

TEST(FilesTest, ReadsPipesAndMapsOnlyRegularFiles) {
  const ScratchFolder folder;
  ASSERT_EQ(mkfifo((folder / "pipe").c_str(), 0600), 0);
  EXPECT_THAT(MappedFile::Open(folder / "pipe"), FailsWith("pipe: it is a device, pipe or socket"));
  EXPECT_THAT(MappedFile::Open(folder.path()), FailsWith("it is a folder"));
  EXPECT_TRUE(absl::IsNotFound(ReadFile(folder / "absent").status()));
  EXPECT_TRUE(folder.Map("empty", "").bytes.empty());
  const std::string content(200000, 'x');
  const std::jthread writer([&] { folder.Write("pipe", content); });
  EXPECT_EQ(ReadFile(folder / "pipe").value(), content);
}

TEST(FilesTest, AReleasedPartStaysReadable) {
  const ScratchFolder folder;
  const std::string content(20000, 'x');
  const FileSlice slice = folder.Map("file", content);
  slice.file->Release(slice.bytes.subspan(5000));
  EXPECT_EQ(AsText(slice.bytes), content);
}

TEST(AtomicFileTest, AppearsOnlyAtCommit) {
  const ScratchFolder folder;
  ASSERT_OK(WriteAtomically(folder / "file", "old"));
  ASSERT_OK(AtomicFile::Create(folder / "file").value().Append(AsBytes("abandoned")));
  EXPECT_EQ(ReadFile(folder / "file").value(), "old");
  std::filesystem::create_symlink("file", folder / "link");
  ASSERT_OK(WriteAtomically(folder / "link", "new"));
  EXPECT_EQ(ReadFile(folder / "file").value(), "new");
  EXPECT_THAT(folder.Names(), ElementsAre("file", "link"));
}

TEST(AtomicFileTest, ReplacesOnlyRegularFiles) {
  const ScratchFolder folder;
  ASSERT_EQ(mkfifo((folder / "pipe").c_str(), 0600), 0);
  EXPECT_THAT(WriteAtomically(folder / "pipe", ""), FailsWith("name a regular file"));
  EXPECT_THAT(WriteAtomically(folder.path(), ""), FailsWith("it is a folder"));
  EXPECT_THAT(WriteAtomically(folder / "absent/file", ""), FailsWith("absent/file: No such file"));
  EXPECT_THAT(folder.Names(), ElementsAre("pipe"));
}

TEST(AtomicFileDeathTest, LeavesNothingAfterAKillOrAFailedWrite) {
  const ScratchFolder folder;
  const auto killed = [&] {
    AtomicFile file = AtomicFile::Create(folder / "file").value();
    if (file.Append(AsBytes("half")).ok()) raise(SIGKILL);
  };
  EXPECT_EXIT(killed(), ::testing::KilledBySignal(SIGKILL), "");
  const auto out_of_space = [&] {
    const rlimit limit = {2, 2};
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &limit);
    _exit(WriteAtomically(folder / "file", "too long").ok() ? 0 : 1);
  };
  EXPECT_EXIT(out_of_space(), ::testing::ExitedWithCode(1), "");
  EXPECT_TRUE(folder.Names().empty());
}

TEST(JsonTest, KeepsOrSortsKeys) {
  constexpr std::string_view kText = "\xEF\xBB\xBF{\"b\":0.5,\"a\":[]}";
  EXPECT_EQ(ParseJson(kText, "x").value().dump(), R"({"b":0.5,"a":[]})");
  EXPECT_EQ(ParseJson<SortedJson>(kText, "x").value().dump(), R"({"a":[],"b":0.5})");
}

TEST(JsonTest, AcceptsBothSpellingsOfNonFiniteNumbers) {
  constexpr std::string_view kText =
      R"([Infinity, -Infinity, NaN, {"a": {"__float__": "Infinity"}}, "\"NaN[", -1])";
  const Json json = ParseJson(kText, "x").value();
  EXPECT_EQ(json[0].get<float>(), INFINITY);
  EXPECT_EQ(json[1].get<float>(), -INFINITY);
  EXPECT_TRUE(std::isnan(json[2].get<float>()));
  EXPECT_EQ(json[3]["a"].get<float>(), INFINITY);
  EXPECT_EQ(json[4].get<std::string>(), "\"NaN[");
  EXPECT_EQ(json[5].get<int>(), -1);
}

TEST(JsonTest, ErrorsGiveFileLineColumnAndCause) {
  using namespace std::string_view_literals;
  const ScratchFolder folder;
  const auto read = [&](std::string_view text) {
    return ReadJson(folder.Write("config.json", text)).status();
  };
  EXPECT_THAT(read("[NaN,\n \"é\", NaN, ]"), FailsWith("config.json:2:12: invalid JSON: unexp"));
  EXPECT_THAT(read(""), FailsWith(":1:1: invalid JSON: unexpected end of input"));
  EXPECT_THAT(read("[\"\\"), FailsWith(":1:4: "));
  EXPECT_THAT(read("[1, NaNa]"), FailsWith(":1:8: "));
  EXPECT_THAT(ParseJson("{}\0{}"sv, "x").status(), FailsWith(":1:3: invalid JSON: unexpected NUL"));
  EXPECT_THAT(read("[1e999]"), FailsWith("overflow"));
  EXPECT_THAT(read(std::string(1000000, '[')), FailsWith("levels deep"));
  EXPECT_THAT(ParseJson("\xFF\xFE{\0}\0"sv, "x").status(), FailsWith("UTF-16"));
  EXPECT_THAT(read("{\0}\0"sv), FailsWith("UTF-16"));
  EXPECT_THAT(read("version https://git-lfs.github.com/spec/v1\n"), FailsWith("Git LFS pointer"));
}

// Files on users' disks hold these.
TEST(HashTest, IsXxh3) {
  EXPECT_EQ(Hash64(""), 0x2D06800538D394C2U);
  EXPECT_EQ(HashHex(""), "99aa06d3014798d86001c324468d497f");
}

TEST(UnalignedTest, EveryHalfWidensAsTheCompilerWidensIt) {
  for (int bits = 0; bits < 1 << 16; ++bits) {
    const auto half = static_cast<uint16_t>(bits);
    const float expected = std::bit_cast<_Float16>(half);
    if (std::isnan(expected)) {
      ASSERT_TRUE(std::isnan(FromF16(half))) << bits;
    } else {
      ASSERT_EQ(std::bit_cast<uint32_t>(FromF16(half)), std::bit_cast<uint32_t>(expected)) << bits;
    }
  }
}

TEST(NamesTest, IgnoreCaseAndUnderscores) { EXPECT_EQ(NormalizeName("Q4_K-é"), "q4-k-é"); }

}  // namespace
}  // namespace lathe
