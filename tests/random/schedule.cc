#include "tests/random/schedule.h"

#include <algorithm>
#include <cstring>
#include <iostream>

#include "support/status.h"

namespace lathe {
namespace {

constexpr size_t kMostSequences = 5;
constexpr int64_t kEnoughGuarded = 400;  // Launches. Tiny chunks make very many.

void Grow(Dice& dice, Text& text, int64_t length, int64_t vocabulary) {
  for (bool generated = dice.Chance(0.2); text.size() < length; generated = !generated) {
    const int64_t end =
        std::min(length, text.size() + dice.Between(1, generated ? 12 : 2 * length));
    while (text.size() < end) text.tokens.push_back(dice.Between(0, vocabulary - 1));
    text.generated.resize(end, generated);
  }
}

class Schedule {
 public:
  Schedule(Dice& dice, Engine& engine, Guard& guard, const std::vector<Text>& texts)
      : dice_(dice), engine_(engine), guard_(guard), texts_(texts) {}

  absl::Status Run(int64_t rows) {
    while (rows_ < rows) {
      if (walkers_.empty()) Start();
      Walker& one = dice_.From(walkers_);
      const bool room = walkers_.size() < kMostSequences;
      const int64_t action = dice_.Between(0, 19);
      if (action < 9) {
        RETURN_IF_ERROR(Step());
      } else if (action < 12 && room) {
        Fork(one);
      } else if (action == 12 && room) {
        Start();
      } else if (action < 15) {
        std::cout << "  snapshot " << one.id << '\n';
        engine_.Snapshot(one.id);
      } else if (action < 19) {
        RETURN_IF_ERROR(Truncate(one));
      } else {
        Drop(one);
      }
    }
    while (!walkers_.empty()) Drop(walkers_.back());
    if (engine_.CacheBytes() == 0) return absl::OkStatus();
    return Invalid("with no sequence left, the cache holds ", engine_.CacheBytes(), " bytes");
  }

 private:
  // A sequence, which holds the start of a text.
  struct Walker {
    SequenceId id;
    const Text* text;
  };

  // One extension. Its first `kept` tokens are the text's, and any others are rejected drafts.
  struct Move {
    Walker walker;
    int64_t start;
    int64_t kept;
    std::vector<int32_t> tokens;
    int64_t wanted;
    bool tentative;
  };

  int64_t Length(const Walker& walker) const { return engine_.Length(walker.id); }

  void Start() {
    walkers_.push_back({engine_.NewSequence(), &dice_.From(texts_)});
    std::cout << "  start " << walkers_.back().id << '\n';
  }

  void Fork(Walker parent) {
    walkers_.push_back({engine_.Fork(parent.id), parent.text});
    std::cout << "  fork " << parent.id << " as " << walkers_.back().id << '\n';
  }

  void Drop(const Walker& walker) {
    std::cout << "  drop " << walker.id << '\n';
    engine_.Drop(walker.id);
    walkers_.erase(walkers_.begin() + (&walker - walkers_.data()));
    engine_.Trim();
  }

  // How far two texts are the same.
  static int64_t Common(const Text& a, const Text& b) {
    const auto tokens = std::ranges::mismatch(a.tokens, b.tokens).in1 - a.tokens.begin();
    const auto turns = std::mismatch(a.generated.begin(), a.generated.end(), b.generated.begin(),
                                     b.generated.end());
    return std::min(tokens, turns.first - a.generated.begin());
  }

  absl::Status Truncate(const Walker& walker) {
    const int64_t before = Length(walker);
    const int64_t length = std::min(
        before, dice_.OneOf({dice_.Between(0, before), before - dice_.Between(0, before / 8),
                             Common(*walker.text, dice_.From(texts_))}));
    const SequenceId fork = engine_.Fork(walker.id);
    const int64_t reach = engine_.Reach(walker.id, length);
    for (const SequenceId id : {fork, walker.id}) engine_.Truncate(id, length);
    const int64_t reached = engine_.Length(fork);
    engine_.Drop(fork);
    std::cout << "  truncate " << walker.id << " to " << length << ", leaving " << Length(walker)
              << '\n';
    if (reached == reach && reach <= Length(walker) && Length(walker) <= length) {
      return absl::OkStatus();
    }
    return Invalid("a fork goes back to ", reached, ", and Reach says ", reach);
  }

  Move Plan(const Walker& walker, bool short_step) {
    const Text& text = *walker.text;
    const int64_t start = Length(walker);
    const int64_t left = text.TurnEnd(start) - start;
    Move move = {walker, start};
    move.tentative = dice_.Chance(text.generated[start] || short_step ? 0.5 : 0.15);
    move.kept = dice_.Between(move.tentative ? 0 : 1, std::min(left, short_step ? 2 : 3 * left));
    if (!short_step && dice_.Chance(0.3)) move.kept = left;
    move.tokens.assign(text.tokens.begin() + start, text.tokens.begin() + start + move.kept);
    if (move.tentative) {
      const int64_t room = engine_.footprint().context - start - move.kept;
      const int64_t most = !short_step && dice_.Chance(0.1) ? 70 : 5;
      for (int64_t i = dice_.Between(move.kept == 0, std::min(room, most)); i > 0; --i) {
        move.tokens.push_back(dice_.Between(0, engine_.program().vocabulary - 1));
      }
    }
    const int64_t count = std::ssize(move.tokens);
    move.wanted =
        move.tentative ? count : dice_.OneOf<int64_t>({0, 1, dice_.Between(1, count), count});
    return move;
  }

  absl::Status Step() {
    const bool short_step = dice_.Chance(0.4);
    std::vector<Move> moves;
    for (Walker& walker : walkers_) {
      const Text& other = dice_.From(texts_);
      if (Common(*walker.text, other) >= Length(walker)) walker.text = &other;
      if (Length(walker) == walker.text->size() || dice_.Chance(0.35)) continue;
      moves.insert(moves.begin() + dice_.Between(0, std::ssize(moves)), Plan(walker, short_step));
    }
    if (moves.empty()) return absl::OkStatus();
    // A watched step has no sweeps and no look-ahead, so some go without.
    const bool guarded =
        guard_.launches() == 0 || (dice_.Chance(0.25) && guard_.launches() < kEnoughGuarded);
    const bool greedy = dice_.Chance(0.25);
    std::cout << "  step" << (guarded ? ", guarded" : "") << (greedy ? ", greedy" : "");
    std::vector<Extension> batch;
    int64_t missing = 0;
    for (const Move& move : moves) {
      const bool generated = move.walker.text->generated[move.start];
      batch.push_back({move.walker.id, move.tokens, move.wanted, generated, move.tentative});
      rows_ += std::ssize(move.tokens);
      missing += move.wanted;
      std::cout << "; " << move.walker.id << " at " << move.start << " takes " << move.tokens.size()
                << (generated ? " generated" : "") << ", wants " << move.wanted
                << (move.tentative ? Cat(", keeps ", move.kept) : "");
    }
    std::cout << '\n';

    absl::Status outcome;
    const auto check = [&](size_t index, int64_t token, const auto& is_right) {
      const Move& move = moves[index];
      --missing;
      if (token >= move.kept || is_right(move.walker.text->logits[move.start + token])) return;
      outcome.Update(Invalid("at position ", move.start + token, ", sequence ", move.walker.id,
                             " has other logits than its text has alone"));
    };
    const LogitsSink logits = [&](size_t index, int64_t token, std::span<const float> row) {
      check(index, token, [&](const std::vector<float>& alone) {
        return std::memcmp(alone.data(), row.data(), row.size_bytes()) == 0;
      });
    };
    const ChoiceSink choices = [&](size_t index, int64_t token, int32_t choice) {
      check(index, token, [&](const std::vector<float>& alone) {
        return std::ranges::max_element(alone) - alone.begin() == choice;
      });
    };
    engine_.set_watcher(guarded ? LaunchWatcher(std::bind_front(&Guard::Watch, &guard_)) : nullptr);
    RETURN_IF_ERROR(greedy ? engine_.StepGreedily(batch, choices) : engine_.Step(batch, logits));
    if (missing != 0) return Invalid(missing, " wanted rows got no logits");
    for (const Move& move : moves) {
      if (move.tentative) RETURN_IF_ERROR(engine_.Commit(move.walker.id, move.kept));
      if (Length(move.walker) == move.start + move.kept) continue;
      return Invalid("sequence ", move.walker.id, " is left with ", Length(move.walker), " tokens");
    }
    return outcome;
  }

  Dice& dice_;
  Engine& engine_;
  Guard& guard_;
  const std::vector<Text>& texts_;
  std::vector<Walker> walkers_;
  int64_t rows_ = 0;
};

}  // namespace

int64_t Text::TurnEnd(int64_t position) const {
  return std::find(generated.begin() + position, generated.end(), !generated[position]) -
         generated.begin();
}

std::vector<Text> RandomTexts(Dice& dice, int64_t length, int64_t vocabulary) {
  std::vector<Text> texts(2);
  Grow(dice, texts[0], length, vocabulary);
  const int64_t common = dice.Between(0, length - 1);
  texts[1] = texts[0];
  texts[1].tokens.resize(common);
  texts[1].generated.resize(common);
  Grow(dice, texts[1], dice.Between(common + 1, length), vocabulary);
  return texts;
}

absl::Status ComputeLogits(Engine& engine, Text& text) {
  const SequenceId id = engine.NewSequence();
  const LogitsSink keep = [&](size_t, int64_t, std::span<const float> row) {
    text.logits.emplace_back(row.begin(), row.end());
  };
  for (int64_t at = 0; at < text.size(); at = engine.Length(id)) {
    const int64_t count = text.TurnEnd(at) - at;
    const Extension turn = {id, std::span(text.tokens).subspan(at, count), count,
                            text.generated[at]};
    RETURN_IF_ERROR(engine.Step({&turn, 1}, keep));
  }
  engine.Drop(id);
  return absl::OkStatus();
}

absl::Status RunSchedule(Dice& dice, Engine& engine, Guard& guard, const std::vector<Text>& texts,
                         int64_t rows) {
  return Schedule(dice, engine, guard, texts).Run(rows);
}

}  // namespace lathe
