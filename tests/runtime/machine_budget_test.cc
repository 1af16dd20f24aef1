// What the machine and its control groups leave, read from made-up files.
#include "runtime/footprint.h"
#include "tests/runtime/fixtures.h"

namespace lathe {
namespace {

constexpr int64_t kMebibyte = 1 << 20;

std::string Mebibytes(int64_t count) { return Cat(count * kMebibyte, '\n'); }

class MachineBudgetTest : public testing::Test {
 protected:
  MachineBudgetTest() {
    root_.Write("proc/meminfo", "MemTotal: 8388608 kB\nMemAvailable:    1638400 kB\n");
    root_.Write("proc/self/status", "VmHWM:\t 92160 kB\nVmRSS:\t 51200 kB\nRssAnon:\t 20480 kB\n");
  }

  // A sixteenth of what is left stays free, and the process keeps its own 20 MiB.
  void ExpectLeft(int64_t mebibytes, const std::string& by) const {
    const Budget budget = MeasureBudget(root_.path());
    EXPECT_EQ(budget.bytes, (20 + mebibytes / 16 * 15) * kMebibyte);
    EXPECT_THAT(budget.origin, testing::HasSubstr(by));
  }

  const ScratchFolder root_;
};

TEST_F(MachineBudgetTest, WithNoGroupItIsWhatIsAvailable) {
  ExpectLeft(1600, "machine");
  EXPECT_EQ(MeasureBudget(root_.path()).process_bytes, 50 * kMebibyte);
  EXPECT_EQ(MeasureBudget(root_.path()).peak_bytes, 90 * kMebibyte);
}

TEST_F(MachineBudgetTest, Version2CountsOtherProcessesAndNotCachedFiles) {
  root_.Write("proc/self/cgroup", "0::/a/b\n");
  root_.Write("sys/fs/cgroup/a/b/memory.max", "max\n");
  ExpectLeft(1600, "machine");
  root_.Write("sys/fs/cgroup/a/memory.max", Mebibytes(1000));
  root_.Write("sys/fs/cgroup/a/memory.current", Mebibytes(900));
  root_.Write("sys/fs/cgroup/a/memory.stat",
              Cat("anon 1\ninactive_file ", Mebibytes(400), "active_file ", Mebibytes(300)));
  ExpectLeft(800, "control group");
  root_.Write("sys/fs/cgroup/a/b/memory.high", Mebibytes(320));
  ExpectLeft(320, "control group");
  EXPECT_EQ(MeasureBudget(root_.path()).hard_bytes, 1000 * kMebibyte);
  root_.Write("sys/fs/cgroup/a/b/memory.current", Mebibytes(400));
  ExpectLeft(0, "control group");
}

TEST_F(MachineBudgetTest, Version1) {
  root_.Write("proc/self/cgroup", "5:memory:/docker/1f\n");
  root_.Write("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n");
  ExpectLeft(1600, "machine");
  root_.Write("sys/fs/cgroup/memory/memory.limit_in_bytes", Mebibytes(1000));
  root_.Write("sys/fs/cgroup/memory/memory.usage_in_bytes", Mebibytes(700));
  root_.Write("sys/fs/cgroup/memory/memory.stat",
              Cat("inactive_file 5\ntotal_inactive_file ", Mebibytes(180)));
  ExpectLeft(480, "control group");
}

}  // namespace
}  // namespace lathe
