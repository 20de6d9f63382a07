// ---- Solving: from the layouts that are given to one sharding of each factor, and back.

using Cuts = std::vector<int64_t>;              // the mesh axes on one axis, major first
using Pending = std::map<int64_t, ReduceType>;  // by mesh axis
using Product = std::vector<size_t>;            // the factors of one axis, major first
using Dims = std::vector<Product>;

constexpr int64_t kNoItem = -1;

struct Layout {
  std::vector<Cuts> cuts;
  Pending pending;
};

// One loop index of a call.
struct Factor {
  // Factors of different items are in different loop nests, and so may share a mesh axis.
  bool Meets(const Factor& other) const {
    return item == kNoItem || other.item == kNoItem || item == other.item;
  }

  std::string name;
  int64_t size;
  bool is_whole;
  std::optional<ReduceType> reduction;
  int64_t item;
};

struct Operand {
  Dims dims;
  Layout given;
  bool is_unread;  // only its shape counts, so its pending reductions may stay
};

struct Result {
  Dims dims;
  std::vector<size_t> reduces;  // the factors that, when sharded, leave it partial
  bool is_never_partial;
  std::optional<size_t> plus;  // an input that is added once, and so must be partial as this is
};

struct Problem {
  Shape mesh;
  std::vector<Factor> factors;
  std::vector<Operand> inputs;
  std::vector<Result> outputs;
  std::vector<Operand> sources;             // whose layouts are merged, highest priority first
  std::vector<std::vector<size_t>> linear;  // groups of inputs that pending sums pass through
};

struct Solution {
  std::vector<Layout> inputs, outputs;
};

inline int64_t CeilDiv(int64_t size, int64_t count) { return (size + count - 1) / count; }

// Unknown if one of the two is, unless the other is 0.
inline int64_t Times(int64_t a, int64_t b) {
  return a == 0 || b == 0 ? 0 : a < 0 || b < 0 ? -1 : a * b;
}

inline bool IsLinear(ReduceType type) {
  return type == ReduceType::kRedSum || type == ReduceType::kRedAvg;
}

inline bool Commute(ReduceType a, ReduceType b) { return a == b || (IsLinear(a) && IsLinear(b)); }

class Solver {
 public:
  explicit Solver(const Problem& problem) : problem_(problem), factors_(problem.factors) {
    std::vector<Claim> claims = Claims();
    // A factor that was granted mesh axes and then lost them may have kept them from another.
    do {
      Grant(claims);
    } while (LineUp(&claims));
  }

  Solution Solve() const {
    Solution solution;
    for (const Operand& input : problem_.inputs) {
      Layout& layout = solution.inputs.emplace_back(LayoutOf(input.dims));
      if (!input.is_unread) continue;
      layout.pending = input.given.pending;
      for (const Cuts& cuts : layout.cuts) {
        for (int64_t axis : cuts) layout.pending.erase(axis);
      }
    }
    Pending passed;
    for (const std::vector<size_t>& group : problem_.linear) {
      passed = Passing(group);
      if (passed.empty()) continue;
      for (size_t input : group) solution.inputs[input].pending = passed;
      break;
    }
    for (const Result& output : problem_.outputs) {
      Layout& layout = solution.outputs.emplace_back(LayoutOf(output.dims));
      if (!output.is_never_partial) layout.pending = passed;
      for (size_t factor : output.reduces) {
        for (int64_t axis : cuts_[factor]) layout.pending[axis] = *factors_[factor].reduction;
      }
      if (output.plus) solution.inputs[*output.plus].pending = layout.pending;
    }
    return solution;
  }

 private:
  using Claim = std::pair<size_t, Cuts>;  // a factor, and how some tensor has it cut

  std::vector<Claim> Claims() const {
    std::vector<Claim> claims;
    for (const Operand& source : problem_.sources) {
      for (size_t axis = 0; axis < source.dims.size(); ++axis) {
        ShareOut(source.dims[axis], source.given.cuts[axis], &claims);
      }
    }
    return claims;
  }

  // Each factor of an axis takes mesh axes until it is used up, and the last takes the rest.
  void ShareOut(const Product& axis, const Cuts& cuts, std::vector<Claim>* claims) const {
    Product loops;
    for (size_t factor : axis) {
      if (axis.size() == 1 || factors_[factor].size != 1) loops.push_back(factor);
    }
    auto next = cuts.begin();
    for (size_t factor : loops) {
      Cuts own;
      int64_t left = factors_[factor].size;
      for (; next != cuts.end() && (left != 1 || factor == loops.back()); ++next) {
        left = left > 0 && left % problem_.mesh[*next] == 0 ? left / problem_.mesh[*next] : -1;
        own.push_back(*next);
      }
      if (!own.empty()) claims->emplace_back(factor, own);
    }
  }

  // The first claim on a factor wins, a later one may extend it, and a mesh axis goes to one
  // factor.
  void Grant(const std::vector<Claim>& claims) {
    cuts_.assign(factors_.size(), {});
    for (const auto& [factor, claimed] : claims) {
      const Cuts& held = cuts_[factor];
      if (factors_[factor].is_whole || MixesReductions(factor) || claimed.size() <= held.size() ||
          !std::equal(held.begin(), held.end(), claimed.begin())) {
        continue;
      }
      Cuts cuts = held;
      for (int64_t axis : claimed) {
        if (!IsTaken(axis, factors_[factor])) cuts.push_back(axis);
      }
      while (cuts.size() > held.size() && !Allows(factors_[factor], cuts)) cuts.pop_back();
      cuts_[factor] = cuts;
    }
  }

  bool IsTaken(int64_t axis, const Factor& factor) const {
    for (size_t other = 0; other < factors_.size(); ++other) {
      if (factor.Meets(factors_[other]) && Has(cuts_[other], axis)) return true;
    }
    return false;
  }

  // Paddle gives pending reductions no order, so those of one tensor must commute.
  bool MixesReductions(size_t factor) const {
    return Any(problem_.outputs, [&](const Result& output) {
      return Has(output.reduces, factor) && Any(output.reduces, [&](size_t other) {
               return !cuts_[other].empty() &&
                      !Commute(*factors_[factor].reduction, *factors_[other].reduction);
             });
    });
  }

  // A mean needs equal shards, and an empty shard has no maximum or minimum.
  bool Allows(const Factor& factor, const Cuts& cuts) const {
    if (factor.reduction == ReduceType::kRedAvg) return Divides(cuts, factor.size);
    if (factor.reduction != ReduceType::kRedMax && factor.reduction != ReduceType::kRedMin) {
      return true;
    }
    return factor.size < 0 || !LeavesEmptyShard(factor.size, cuts);
  }

  bool LeavesEmptyShard(int64_t size, const Cuts& cuts) const {
    if (size <= 0 || cuts.empty()) return size <= 0;
    const int64_t count = problem_.mesh[cuts[0]], first = CeilDiv(size, count);
    const Cuts rest(cuts.begin() + 1, cuts.end());
    return LeavesEmptyShard(first, rest) || LeavesEmptyShard(size - first * (count - 1), rest);
  }

  // Takes back the cuts that some product of factors cannot express. Gives whether a factor lost
  // all of its own, and withdraws the claims on it.
  bool LineUp(std::vector<Claim>* claims) {
    const size_t count = claims->size();
    while (const std::optional<Claim> misfit = FirstMisfit()) {
      cuts_[misfit->first] = misfit->second;
      if (!misfit->second.empty()) continue;
      const auto is_lost = [&](const Claim& claim) { return claim.first == misfit->first; };
      claims->erase(std::remove_if(claims->begin(), claims->end(), is_lost), claims->end());
    }
    return claims->size() < count;
  }

  std::optional<Claim> FirstMisfit() const {
    for (const Operand& input : problem_.inputs) {
      if (auto misfit = MisfitIn(input.dims)) return misfit;
    }
    for (const Result& output : problem_.outputs) {
      if (auto misfit = MisfitIn(output.dims)) return misfit;
    }
    return std::nullopt;
  }

  // A factor whose cuts an axis cannot express, and what to try instead.
  std::optional<Claim> MisfitIn(const Dims& dims) const {
    for (const Product& axis : dims) {
      if (axis.size() < 2) continue;
      bool is_open = true;  // each device has one index of every factor so far
      for (size_t at = 0; at < axis.size(); ++at) {
        const Cuts& cuts = cuts_[axis[at]];
        const int64_t size = factors_[axis[at]].size;
        if (!cuts.empty()) {
          if (size == 1 || !is_open) return Claim(axis[at], {});
          int64_t inner = 1;
          for (size_t minor = at + 1; minor < axis.size(); ++minor) {
            inner = Times(inner, factors_[axis[minor]].size);
          }
          // A cut after the factor is used up would be read back as the next factor's.
          const Cuts fewer(cuts.begin(), cuts.end() - 1);
          const bool overruns = inner != 1 && Count(fewer) == size;
          if (overruns || !SameChunks(size, inner, cuts)) return Claim(axis[at], fewer);
        }
        is_open = is_open && size == Count(cuts);
      }
    }
    return std::nullopt;
  }

  // Whether cutting `size` rows gives each device what cutting all their items does.
  bool SameChunks(int64_t size, int64_t inner, const Cuts& cuts) const {
    if (inner == 1 || Divides(cuts, size)) return true;
    if (size < 0 || inner < 0) return false;
    const int64_t count = problem_.mesh[cuts[0]], rows = CeilDiv(size, count);
    const Cuts rest(cuts.begin() + 1, cuts.end());
    return rows * inner == CeilDiv(size * inner, count) && SameChunks(rows, inner, rest) &&
           SameChunks(size % rows, inner, rest);
  }

  // The pending sums that all of these inputs have, and that nothing sharded stands in the way of.
  Pending Passing(const std::vector<size_t>& group) const {
    Pending passing;
    for (const auto& entry : problem_.inputs[group[0]].given.pending) {
      bool passes = IsLinear(entry.second);
      for (size_t input : group)
        passes = passes && Has(problem_.inputs[input].given.pending, entry);
      for (size_t factor = 0; factor < factors_.size(); ++factor) {
        if (cuts_[factor].empty()) continue;
        passes = passes && !Has(cuts_[factor], entry.first) &&
                 Commute(entry.second, factors_[factor].reduction.value_or(entry.second));
      }
      if (passes) passing.insert(entry);
    }
    return passing;
  }

  Layout LayoutOf(const Dims& dims) const {
    Layout layout;
    for (const Product& axis : dims) {
      Cuts& cuts = layout.cuts.emplace_back();
      for (size_t factor : axis)
        cuts.insert(cuts.end(), cuts_[factor].begin(), cuts_[factor].end());
    }
    return layout;
  }

  int64_t Count(const Cuts& cuts) const {
    int64_t count = 1;
    for (int64_t axis : cuts) count *= problem_.mesh[axis];
    return count;
  }

  bool Divides(const Cuts& cuts, int64_t size) const {
    return size >= 0 && size % Count(cuts) == 0;
  }

  const Problem& problem_;
  const std::vector<Factor>& factors_;
  std::vector<Cuts> cuts_;  // by factor
};
