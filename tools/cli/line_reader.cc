#include "tools/cli/line_reader.h"

#include <unistd.h>

#include <iostream>

#include "tools/cli/console.h"

#ifdef LATHE_LIBEDIT
#include <histedit.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <clocale>
#include <cstdio>
#include <utility>

#include "support/status.h"
#include "support/text_file.h"
#endif

namespace lathe::cli {

#ifdef LATHE_LIBEDIT
namespace {

namespace fs = std::filesystem;

class Entries {
 public:
  Entries() {
    constexpr int kMostEntries = 1000;
    Do(H_SETSIZE, kMostEntries);
    Do(H_SETUNIQUE, 1);
  }

  History* get() const { return history_.get(); }
  void Add(const std::string& entry) { Do(H_ENTER, entry.c_str()); }
  // False if something other than a history is there, which must not be written over.
  bool Load(const fs::path& file) {
    std::error_code error;
    if (!fs::exists(file, error)) return true;
    return fs::is_regular_file(file, error) &&
           (fs::is_empty(file, error) || Do(H_LOAD, file.c_str()));
  }
  // Only the user can read the file.
  bool Save(const fs::path& file) {
    std::error_code error;
    fs::create_directories(file.parent_path(), error);
    // libedit would write over the file, and not notice a full disk. It needs a real descriptor.
    const std::unique_ptr<std::FILE, int (*)(std::FILE*)> scratch(std::tmpfile(), std::fclose);
    if (!scratch || !Do(H_SAVE_FP, scratch.get()) || std::fflush(scratch.get()) != 0 ||
        std::ferror(scratch.get()) != 0) {
      return false;
    }
    std::string text(std::max(std::ftell(scratch.get()), 0L), '\0');
    if (pread(fileno(scratch.get()), text.data(), text.size(), 0) != std::ssize(text)) return false;
    const mode_t usual = umask(S_IRWXG | S_IRWXO);
    const bool saved = WriteTextFile(file, text).ok();
    umask(usual);
    return saved;
  }

 private:
  bool Do(int operation, auto argument) {
    HistEvent event;
    return history(get(), &event, operation, argument) >= 0;
  }

  std::unique_ptr<History, decltype(&history_end)> history_{history_init(), history_end};
};

class LineEditor final : public LineReader {
 public:
  explicit LineEditor(fs::path file) : file_(std::move(file)) {
    // Models read UTF-8, also where no locale says so, as in most containers.
    if (std::setlocale(LC_CTYPE, "C.UTF-8") == nullptr) std::setlocale(LC_CTYPE, "");
    if (!file_.empty()) entries_.Load(file_);
    editor_.reset(el_init("lathe", stdin, stderr, stderr));
    EditLine* editor = editor_.get();
    el_set(editor, EL_CLIENTDATA, this);
    el_set(editor, EL_PROMPT, +[](EditLine* from) { return Of(from).prompt_; });
    el_set(editor, EL_EDITOR, "emacs");
    el_set(editor, EL_SIGNAL, 1);
    el_set(editor, EL_HIST, history, entries_.get());
    // Ctrl-C is a key here, since a signal is missed if it comes between two reads.
    el_set(editor, EL_SETTY, "-d", "intr=", nullptr);
    el_wset(editor, EL_ADDFN, L"lathe-discard", L"Discard the message", Discard);
    el_wset(editor, EL_ADDFN, L"lathe-break", L"Insert a line break", BreakLine);
    el_wset(editor, EL_ADDFN, L"lathe-paste", L"Insert a bracketed paste", Paste);
    for (const auto& [keys, action] : {std::pair("^C", "lathe-discard"),
                                       {"\\e\\r", "lathe-break"},
                                       {"\\e\\n", "lathe-break"},
                                       {"\\e[200~", "lathe-paste"},
                                       {"\\e[3~", "ed-delete-next-char"},
                                       {"\\e[1;5C", "em-next-word"},
                                       {"\\e[1;5D", "ed-prev-word"},
                                       {"^R", "em-inc-search-prev"},
                                       {"^W", "ed-delete-prev-word"}}) {
      el_set(editor, EL_BIND, keys, action, nullptr);
    }
    el_source(editor, nullptr);
  }

  Line Read(const char* prompt) override {
    prompt_ = prompt;
    discarded_ = false;
    el_set(editor_.get(), EL_PREP_TERM, 1);  // Before the prompt shows, and invites keys.
    PrintAside("\x1b[?2004h");               // The terminal is to mark what is pasted.
    int count = 0;
    const char* text = el_gets(editor_.get(), &count);
    const bool interrupted = count < 0 && errno == EINTR;
    PrintAside("\x1b[?2004l");
    if (text == nullptr || discarded_) {
      PrintAside("\n");
      return {discarded_ || interrupted ? Line::Kind::kDiscarded : Line::Kind::kEnd};
    }
    Line line = {.text = text};
    if (line.text.ends_with('\n') || line.text.ends_with('\r')) line.text.pop_back();
    return line;
  }

  void Remember(const std::string& entry) override {
    entries_.Add(entry);
    if (file_.empty()) return;
    Entries saved;  // Another chat may have added to the file.
    if (saved.Load(file_)) {
      saved.Add(entry);
      if (saved.Save(file_)) return;
    }
    Notify(Cat("cannot keep the history in ", std::exchange(file_, {}),
               "; give --history a new file that you can write, or off"));
  }

 private:
  static LineEditor& Of(EditLine* editor) {
    void* self = nullptr;
    el_get(editor, EL_CLIENTDATA, &self);
    return *static_cast<LineEditor*>(self);
  }

  static unsigned char Discard(EditLine* editor, wint_t) {
    Of(editor).discarded_ = true;
    return CC_EOF;
  }

  static unsigned char BreakLine(EditLine* editor, wint_t) {
    el_winsertstr(editor, L"\n");
    return CC_REFRESH;
  }

  static unsigned char Paste(EditLine* editor, wint_t) {
    constexpr std::wstring_view kEnd = L"\x1b[201~";
    constexpr wchar_t kControlC = 3;
    std::wstring text;
    for (wchar_t next = 0; !text.ends_with(kEnd); text += next) {
      if (el_wgetc(editor, &next) != 1 || next == kControlC) return Discard(editor, 0);
    }
    text.resize(text.size() - kEnd.size());
    std::erase(text, L'\0');
    std::ranges::replace(text, L'\r', L'\n');
    el_winsertstr(editor, text.c_str());
    return CC_REFRESH;
  }

  fs::path file_;
  Entries entries_;
  std::unique_ptr<EditLine, decltype(&el_end)> editor_{nullptr, el_end};
  const char* prompt_ = "";
  bool discarded_ = false;
};

}  // namespace
#endif

std::unique_ptr<LineReader> LineReader::Open(const std::filesystem::path& history) {
#ifdef LATHE_LIBEDIT
  if (isatty(STDIN_FILENO) == 1 && isatty(STDERR_FILENO) == 1) {
    return std::make_unique<LineEditor>(history);
  }
#endif
  return std::make_unique<LineReader>();
}

LineReader::Line LineReader::Read(const char* prompt) {
  if (isatty(STDIN_FILENO) == 1) PrintAside(prompt);
  Line line;
  if (!std::getline(std::cin, line.text)) return {Line::Kind::kEnd};
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  if (line.text.starts_with(kByteOrderMark)) line.text.erase(0, kByteOrderMark.size());
  if (line.text.ends_with('\r')) line.text.pop_back();
  return line;
}

}  // namespace lathe::cli
