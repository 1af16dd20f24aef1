#include "runtime/devices/cuda/disassembler.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>

#include "absl/cleanup/cleanup.h"
#include "support/files.h"
#include "support/status.h"

namespace lathe::cuda {
namespace {

// All that it prints goes to `output`.
absl::Status RunNvdisasm(std::string cubin, const std::string& output) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, output.c_str(), O_WRONLY | O_CREAT,
                                   S_IRUSR | S_IWUSR);
  posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
  const char* home = std::getenv("CUDA_HOME");
  std::string option = "--print-code";
  pid_t child = 0;
  int error = 0;
  for (std::string program :
       {Cat("nvdisasm"), Cat(home != nullptr ? home : "/usr/local/cuda", "/bin/nvdisasm")}) {
    char* const arguments[] = {program.data(), option.data(), cubin.data(), nullptr};
    error = posix_spawnp(&child, program.c_str(), &actions, nullptr, arguments, environ);
    if (error == 0) break;
  }
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) {
    return absl::NotFoundError(Cat("nvdisasm does not start (", std::strerror(error),
                                   "); install it from the CUDA toolkit, and put it on PATH"));
  }
  int status = -1;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
  if (status == 0) return absl::OkStatus();
  const std::string said = ReadFile(output).value_or("");
  return absl::FailedPreconditionError(
      Cat("nvdisasm failed (", said.substr(0, said.find('\n')), "); use one as new as the driver"));
}

}  // namespace

absl::StatusOr<std::string> Disassemble(std::string_view cubin) {
  std::error_code error;
  std::string folder = std::filesystem::temp_directory_path(error) / "lathe-XXXXXX";
  if (error || mkdtemp(folder.data()) == nullptr) {
    return absl::FailedPreconditionError("there is no folder for temporary files; set TMPDIR");
  }
  const absl::Cleanup remove = [&] { std::filesystem::remove_all(folder, error); };
  ASSIGN_OR_RETURN(AtomicFile file, AtomicFile::Create(folder + "/cubin"));
  RETURN_IF_ERROR(file.Append(AsBytes(cubin)));
  RETURN_IF_ERROR(file.Commit());
  RETURN_IF_ERROR(RunNvdisasm(folder + "/cubin", folder + "/text"));
  return ReadFile(folder + "/text");
}

}  // namespace lathe::cuda
