// ---- Ranks: how many axes each run has in one call.

// What a tensor is to the forward op.
enum class Role { kInput, kOutput, kOutputGradient };

// A tensor of a call.
struct Given {
  int64_t rank() const { return static_cast<int64_t>(shape.size()); }

  std::string name;
  Role role;
  const Pattern* pattern;  // none for an input that the forward op's rule is not given
  int64_t item;
  Shape shape;
  Layout layout;
  Cuts strided;  // the mesh axes that shard it in strides
  bool is_unread;
};

inline std::ostream& operator<<(std::ostream& stream, const Given& tensor) {
  stream << tensor.name << " of shape [";
  for (int64_t at = 0; at < tensor.rank(); ++at) stream << (at ? ", " : "") << tensor.shape[at];
  return stream << "]";
}

// A term in one call: one factor, or a fixed size.
struct Loop {
  auto Key() const { return std::tie(name, item, position, fixed); }
  bool operator<(const Loop& other) const { return Key() < other.Key(); }
  bool operator==(const Loop& other) const { return Key() == other.Key(); }

  std::string name;
  int64_t item;      // of the lists, for a factor that each item has its own of
  int64_t position;  // in its run
  int64_t fixed;     // the size, if it has no name
};

using Terms = std::vector<Loop>;  // an axis: a product, major first

inline bool IsBatch(const Terms& terms) { return !terms.empty() && terms[0].name == kBatch; }

class Ranks {
 public:
  Ranks(const Notation& notation, const std::vector<Given>& given, const Integers& attributes,
        int64_t items)
      : notation_(notation), attributes_(attributes) {
    size_t solved;
    do {
      solved = counts_.size();
      for (const Given& tensor : given) Fit(tensor);
      for (const auto* patterns : {&notation.inputs, &notation.outputs}) {
        for (const Pattern& pattern : *patterns) {
          if (Any(given, [&](const Given& each) { return each.pattern == &pattern; })) continue;
          for (int64_t item = kNoItem; item < items; ++item) FitAbsent(pattern, item);
        }
      }
    } while (solved < counts_.size());
  }

  // One entry per axis, and one for all of `...`. A run that no given tensor has is empty.
  std::vector<Terms> Spelled(const Pattern& pattern, int64_t item) const {
    std::vector<Terms> spelled;
    for (const Axis& axis : Present(pattern)) {
      Terms terms;
      for (const Term& term : axis.terms) {
        Loop loop = First(term, item);
        const auto found = counts_.find(loop);
        const bool is_run = !term.name.empty() && term.name.back() == '*';
        const int64_t count = !is_run ? 1 : found == counts_.end() ? 0 : found->second;
        for (; loop.position < count; ++loop.position) terms.push_back(loop);
      }
      if (axis.is_run) {
        for (const Loop& loop : terms) spelled.push_back(Terms{loop});
      } else {
        spelled.push_back(terms);
      }
    }
    return spelled;
  }

 private:
  using Axes = std::vector<Axis>;

  Loop First(const Term& term, int64_t item) const {
    const bool is_each = !term.name.empty() && notation_.factors.at(term.name).is_each;
    return {term.name, is_each ? item : kNoItem, 0, term.size};
  }

  Axes Present(const Pattern& pattern) const {
    Axes axes;
    for (const Axis& axis : pattern.axes) {
      if (axis.when.empty() || attributes_.at(axis.when)) axes.push_back(axis);
    }
    return axes;
  }

  void Fit(const Given& tensor) {
    const Axes axes = Present(*tensor.pattern);
    const int64_t rank = tensor.rank();
    for (auto axis = axes.begin(); axis != axes.end(); ++axis) {
      if (axis->at.empty()) continue;
      // A run may start at the very end, and is then empty.
      const int64_t at = attributes_.at(axis->at), limit = std::max<int64_t>(rank, 1);
      if ((at < -limit || at >= limit) && !(axis->is_run && at == rank)) {
        Refuse(axis->at, " is ", at, ", but ", tensor, " allows ", -limit, " to ", limit - 1);
      }
      const int64_t before = at < 0 ? at + rank : at;
      if (!Fits(Axes(axes.begin(), axis), before, tensor.item) ||
          !Fits(Axes(axis, axes.end()), rank - before, tensor.item)) {
        Refuse(tensor, " does not fit the rule, where ", axis->at, " is ", at);
      }
    }
    const bool fits =
        tensor.pattern->Holds(kBatch)
            ? rank + 1 >= static_cast<int64_t>(Spelled(*tensor.pattern, tensor.item).size())
            : Fits(axes, rank, tensor.item);
    if (!fits) Refuse(tensor, " has rank ", rank, ", which does not fit the rule");
  }

  // Without a tensor, a position still tells how many axes are on one side of it.
  void FitAbsent(const Pattern& pattern, int64_t item) {
    const Axes axes = Present(pattern);
    for (auto axis = axes.begin(); axis != axes.end(); ++axis) {
      if (axis->at.empty()) continue;
      const int64_t at = attributes_.at(axis->at);
      const Axes side = at < 0 ? Axes(axis, axes.end()) : Axes(axes.begin(), axis);
      if (at < -kMaxRank || at > kMaxRank || !Fits(side, std::abs(at), item)) {
        Refuse(pattern.name, " does not fit the rule, where ", axis->at, " is ", at);
      }
    }
  }

  // Whether these can be `count` axes. If one run among them is open, that settles it.
  bool Fits(const Axes& axes, int64_t count, int64_t item) {
    Terms open;
    for (const Axis& axis : axes) {
      const Loop first = First(axis.terms[0], item);
      if (!axis.is_run) {
        count -= 1;
      } else if (counts_.count(first)) {
        count -= counts_[first];
      } else {
        open.push_back(first);
      }
    }
    if (count < 0 || (count > 0 && open.empty())) return false;
    if (open.size() == 1) counts_[open[0]] = count;
    return true;
  }

  static constexpr int64_t kMaxRank = common::DDim::kMaxRank;

  const Notation& notation_;
  const Integers& attributes_;
  std::map<Loop, int64_t> counts_;  // by the first factor of each run
};
