// ---- Directions: the forward, reverse and gradient problems of one call.

// A call, in our own types.
struct Arguments {
  Shape mesh;
  std::vector<Given> tensors;  // those that are present, in order
  Integers attributes;         // those that the notation names
  Integers lengths;            // of the lists, and the attributes that are sizes
  bool casts_to_integer = false;
};

class Binding {
 public:
  // The sizes come from the tensors in `measured`.
  Binding(const Notation& notation, const Arguments& call, const std::vector<Given>& measured)
      : notation_(notation),
        call_(call),
        loops_(notation, measured, call.attributes, call.lengths) {
    problem_.mesh = call.mesh;
  }

  Problem Forward() {
    AddForward();
    problem_.sources = problem_.inputs;
    return Finished();
  }

  // The outputs' layouts are merged, in place of the inputs'.
  Problem Reverse() {
    AddForward();
    for (const Given& tensor : call_.tensors) {
      if (tensor.role == Role::kOutput) problem_.sources.push_back(OperandOf(tensor));
    }
    // Forward inference could not arrive at a sharding that no input holds.
    for (size_t factor = 0; factor < loops_.factors.size(); ++factor) {
      if (!Any(problem_.inputs, [&](const Operand& input) { return Holds(input.dims, factor); })) {
        loops_.factors[factor].is_whole = true;
      }
    }
    problem_.linear.clear();
    return Finished();
  }

  // A gradient is a sum over each factor that its input lacks, whatever the forward op reduces.
  // `wanted` are the inputs that get one, and `seeded` the outputs that bring one.
  Problem Gradient(const std::vector<const Pattern*>& wanted,
                   const std::vector<const Pattern*>& seeded) {
    AddBackwardInputs();
    std::vector<bool> is_addend;
    for (const Pattern* input : wanted) {
      for (int64_t item : loops_.Items(*input)) {
        problem_.outputs.push_back(
            {loops_.DimsOf(*input, item, Seen(*input, item)), {}, false, {}});
        is_addend.push_back(input->name == notation_.plus);
      }
    }
    KeepWholeInGradient(wanted, seeded);
    for (size_t at = 0; at < problem_.outputs.size(); ++at) {
      for (size_t factor : Lacking(problem_.outputs[at].dims)) {
        // An addend joins the output after the reduction, so every device has all its gradient.
        if (is_addend[at] && loops_.factors[factor].reduction) continue;
        problem_.outputs[at].reduces.push_back(factor);
      }
    }
    for (Factor& factor : loops_.factors) factor.reduction = ReduceType::kRedSum;
    return Finished();
  }

  size_t Count(const Pattern& pattern) const { return loops_.Items(pattern).size(); }

 private:
  using Group = std::vector<size_t>;  // of inputs

  static bool Holds(const Dims& dims, size_t factor) {
    return Any(dims, [&](const Product& axis) { return Has(axis, factor); });
  }

  Operand OperandOf(const Given& tensor) {
    const Dims dims = loops_.DimsOf(tensor);
    for (size_t axis = 0; axis < dims.size(); ++axis) {
      if (Any(tensor.layout.cuts[axis], [&](int64_t cut) { return Has(tensor.strided, cut); })) {
        strided_.insert(strided_.end(), dims[axis].begin(), dims[axis].end());
      }
    }
    return {dims, tensor.layout, tensor.is_unread && tensor.pattern};
  }

  // The factors that may be sharded, and that a tensor with these axes is computed from but lacks.
  std::vector<size_t> Lacking(const Dims& dims) const {
    std::vector<size_t> lacking;
    for (size_t at = 0; at < loops_.factors.size(); ++at) {
      const Factor& factor = loops_.factors[at];
      const bool is_apart = Any(dims, [&](const Product& axis) {
        return Any(axis, [&](size_t own) { return !factor.Meets(loops_.factors[own]); });
      });
      if (!factor.is_whole && !is_apart && !Holds(dims, at)) lacking.push_back(at);
    }
    return lacking;
  }

  void AddForward() {
    std::optional<size_t> addend;
    for (const Given& tensor : call_.tensors) {
      if (tensor.role != Role::kInput) break;
      if (tensor.pattern->name == notation_.plus) addend = problem_.inputs.size();
      problem_.inputs.push_back(OperandOf(tensor));
    }
    problem_.linear = LinearGroups();
    for (const Pattern& output : notation_.outputs) {
      std::vector<Group> reaching;
      for (const Group& group : problem_.linear) {
        if (Reaches(group, output)) reaching.push_back(group);
      }
      // A pending sum that passes is given to every output that can be partial.
      const bool is_spared = !problem_.linear.empty() && reaching.empty() && !Reduces(output);
      if (!is_spared) problem_.linear = reaching;
      for (int64_t item : loops_.Items(output)) {
        Result result{loops_.DimsOf(output, item), {}, is_spared, std::exchange(addend, {})};
        for (size_t at : Lacking(result.dims)) {
          const Factor& factor = loops_.factors[at];
          if (factor.reduction && !is_spared && !Has(output.independent_of, factor.name) &&
              (factor.item == kNoItem || factor.item == item)) {
            result.reduces.push_back(at);
          }
        }
        problem_.outputs.push_back(result);
      }
    }
  }

  std::vector<Group> LinearGroups() const {
    std::vector<Group> groups;
    if (call_.casts_to_integer) return groups;
    for (const Names& names : notation_.linear) {
      Group group;
      for (size_t at = 0; at < problem_.inputs.size(); ++at) {
        if (Has(names, call_.tensors[at].pattern->name)) group.push_back(at);
      }
      if (Any(notation_.outputs, [&](const Pattern& output) { return Reaches(group, output); })) {
        groups.push_back(group);
      }
    }
    if (notation_.prefers_rank) {
      std::stable_sort(groups.begin(), groups.end(),
                       [&](const Group& a, const Group& b) { return Rank(a) > Rank(b); });
    }
    return groups;
  }

  int64_t Rank(const Group& group) const {
    int64_t rank = 0;
    for (size_t at : group) rank = std::max(rank, call_.tensors[at].rank());
    return rank;
  }

  // Whether the output is made from the values of these inputs.
  bool Reaches(const Group& group, const Pattern& output) const {
    return Any(group, [&](size_t at) {
      const Pattern& input = *call_.tensors[at].pattern;
      return !Any(output.independent_of,
                  [&](const std::string& name) { return input.Holds(name); });
    });
  }

  bool Reduces(const Pattern& output) const {
    return Any(notation_.factors, [&](const auto& entry) {
      return entry.second.reduction && !output.Holds(entry.first) &&
             !Has(output.independent_of, entry.first);
    });
  }

  // Gradients take priority, and tensors whose data need not move come last.
  void AddBackwardInputs() {
    Group gradients, read, unread;
    for (const Given& tensor : call_.tensors) {
      const Operand& input = problem_.inputs.emplace_back(OperandOf(tensor));
      Group& group = tensor.role == Role::kOutputGradient ? gradients
                     : input.is_unread                    ? unread
                                                          : read;
      group.push_back(problem_.inputs.size() - 1);
    }
    for (const Group& group : {gradients, read, unread}) {
      for (size_t at : group) problem_.sources.push_back(problem_.inputs[at]);
    }
    if (!gradients.empty()) problem_.linear.push_back(gradients);
  }

  const Given* Seen(const Pattern& input, int64_t item) const {
    for (const Given& tensor : call_.tensors) {
      if (tensor.pattern == &input && tensor.item == item) return &tensor;
    }
    return nullptr;
  }

  // The factors over which some input's gradient is not the sum of the devices' shares.
  void KeepWholeInGradient(const std::vector<const Pattern*>& wanted,
                           const std::vector<const Pattern*>& seeded) {
    const bool is_shared = Any(problem_.outputs, [&](const Result& gradient) {
      return !Any(gradient.dims, [&](const Product& axis) {
        return Any(axis, [&](size_t factor) { return loops_.factors[factor].item != kNoItem; });
      });
    });
    for (Factor& factor : loops_.factors) {
      // Every device would add all that comes from an output which is independent of the factor.
      const bool is_repeated =
          Any(seeded, [&](const Pattern* o) { return Has(o->independent_of, factor.name); }) &&
          Any(wanted, [&](const Pattern* input) { return !input->Holds(factor.name); });
      // The same goes for an item that is not sharded as the others are.
      if (factor.reduction.value_or(ReduceType::kRedSum) != ReduceType::kRedSum || is_repeated ||
          (factor.item != kNoItem && is_shared)) {
        factor.is_whole = true;
      }
    }
  }

  // Keeps whole what Paddle could not run sharded.
  Problem Finished() {
    problem_.factors = loops_.factors;
    for (size_t factor : strided_) problem_.factors[factor].is_whole = true;
    // An answer has no place for a device's share of an attribute, so its kernel would get it all.
    for (Factor& factor : problem_.factors) {
      if (!factor.name.empty() &&
          call_.attributes.count(notation_.factors.at(factor.name).sized_by)) {
        factor.is_whole = true;
      }
    }
    return problem_;
  }

  const Notation& notation_;
  const Arguments& call_;
  Loops loops_;
  Problem problem_;
  std::vector<size_t> strided_;  // the factors of the axes that are given with a split factor
};
