// ---- Notation: an op's rule, as its YAML entry gives it. It knows no shapes.

using phi::ReduceType;
using Names = std::vector<std::string>;
using Shape = std::vector<int64_t>;  // -1 is an unknown size
using Integers = std::map<std::string, int64_t>;

constexpr char kBatch[] = "...";  // the one run that is broadcast among the inputs

// For a call that does not fit its op.
template <typename... Parts>
[[noreturn]] void Refuse(const Parts&... parts) {
  std::ostringstream message;
  (message << ... << parts);
  throw std::invalid_argument(message.str());
}

template <typename Items, typename Item>
bool Has(const Items& items, const Item& item) {
  return std::find(items.begin(), items.end(), item) != items.end();
}

template <typename Items, typename Test>
bool Any(const Items& items, const Test& test) {
  return std::any_of(items.begin(), items.end(), test);
}

// A factor, a run (whose name ends in *), or a fixed size (which has no name).
struct Term {
  explicit Term(const char* name) : name(name) {}
  explicit Term(int64_t size) : size(size) {}

  std::string name;
  int64_t size = 0;
};

// One axis that is a product of terms, major first; or a run of any number of axes.
struct Axis {
  Axis At(const char* attribute) const { return {terms, is_run, attribute, when}; }
  Axis When(const char* attribute) const { return {terms, is_run, at, attribute}; }

  std::vector<Term> terms;
  bool is_run;
  std::string at;    // the integer attribute that gives its position
  std::string when;  // the boolean attribute without which it is left out
};

template <typename... Terms>
Axis Dim(Terms... terms) {
  return {std::vector<Term>{Term(terms)...}, false, "", ""};
}

inline Axis Run(const char* name) { return {std::vector<Term>{Term(name)}, true, "", ""}; }

// The axes of a tensor, or of every item of a list.
struct Pattern {
  bool Holds(const std::string& factor) const {
    return Any(axes, [&](const Axis& axis) {
      return Any(axis.terms, [&](const Term& term) { return term.name == factor; });
    });
  }

  std::string name;
  std::vector<Axis> axes;
  std::string length;    // of a list: the attribute or the list that it is as long as
  Names independent_of;  // of an output
};

struct NamedFactor {
  std::optional<ReduceType> reduction;
  bool is_whole = false;
  bool is_each = false;   // each item of a list has its own
  bool is_short = false;  // it counts blocks, and the last one may be short
  std::string sized_by;   // an integer attribute, or the length of a list
};

struct Notation {
  Notation& Input(const char* name, std::vector<Axis> axes, const char* length = "") {
    return Add(&inputs, {name, std::move(axes), length, {}});
  }
  Notation& Output(const char* name, std::vector<Axis> axes, const char* length = "") {
    return Add(&outputs, {name, std::move(axes), length, {}});
  }
  // Of the output before it.
  Notation& IndependentOf(const Names& names) {
    outputs.back().independent_of = names;
    return *this;
  }
  Notation& Reduce(ReduceType type, const Names& names) {
    return Set(names, &NamedFactor::reduction, type);
  }
  Notation& Whole(const Names& names) { return Set(names, &NamedFactor::is_whole, true); }
  Notation& Each(const Names& names) { return Set(names, &NamedFactor::is_each, true); }
  Notation& Short(const Names& names) { return Set(names, &NamedFactor::is_short, true); }
  Notation& SizedBy(const char* source, const Names& names) {
    return Set(names, &NamedFactor::sized_by, source);
  }
  Notation& Linear(const Names& names) {
    linear.push_back(names);
    return *this;
  }
  Notation& PreferRank() {
    prefers_rank = true;
    return *this;
  }
  Notation& Plus(const char* name) {
    plus = name;
    return *this;
  }

  std::vector<Pattern> inputs, outputs;
  std::map<std::string, NamedFactor> factors;
  std::vector<Names> linear;  // groups of inputs: alternatives, best first
  bool prefers_rank = false;
  std::string plus;  // an input that is added to the first output, after any reduction

 private:
  Notation& Add(std::vector<Pattern>* patterns, Pattern pattern) {
    for (const Axis& axis : pattern.axes) {
      for (const Term& term : axis.terms) {
        if (!term.name.empty()) factors.try_emplace(term.name);
      }
    }
    patterns->push_back(std::move(pattern));
    return *this;
  }

  template <typename Field, typename Value>
  Notation& Set(const Names& names, Field NamedFactor::* field, Value value) {
    for (const std::string& name : names) factors.at(name).*field = value;
    return *this;
  }
};
