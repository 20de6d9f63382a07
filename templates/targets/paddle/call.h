// ---- Calls: to and from Paddle's types.

using phi::distributed::ArgDistAttr;
using phi::distributed::DistMetaTensor;
using phi::distributed::InferSpmdContext;
using phi::distributed::InferSpmdFn;
using phi::distributed::SpmdInfo;
using phi::distributed::TensorDistAttr;

constexpr int kOptional = 1;  // the tensor may be absent
constexpr int kUnread = 2;    // it is in no_need_buffer

// One tensor, or a list of them.
struct Tensors {
  Tensors(const DistMetaTensor& tensor) : items{&tensor}, is_list(false) {}  // NOLINT
  Tensors(const std::vector<DistMetaTensor>& tensors) : is_list(true) {      // NOLINT
    for (const DistMetaTensor& tensor : tensors) items.push_back(&tensor);
  }

  std::vector<const DistMetaTensor*> items;
  bool is_list;
};

// Takes the arguments of an InferSpmd function in order, each under its name in the notation.
class Call {
 public:
  Call(const char* op, const Notation& notation) : op_(op), notation_(notation) {}

  Call& Input(const char* name, const Tensors& tensors, int flags = 0) {
    slots_.push_back({name, Role::kInput, Find(notation_.inputs, name), tensors, flags});
    return *this;
  }
  Call& Output(const char* name, const Tensors& tensors, int flags = 0) {
    slots_.push_back({name, Role::kOutput, Find(notation_.outputs, name), tensors, flags});
    return *this;
  }
  Call& OutputGradient(const char* name, const Tensors& tensors, int flags = 0) {
    const Pattern* output = Find(notation_.outputs, name);
    slots_.push_back({output->name + "_grad", Role::kOutputGradient, output, tensors, flags});
    return *this;
  }
  Call& Attribute(const char* name, int64_t value) {
    call_.attributes[name] = value;
    return *this;
  }
  Call& Size(const char* name, int64_t value) {
    sizes_[name] = value;
    return Attribute(name, value);
  }
  // Of an output. No integer is linear in a floating input.
  Call& Dtype(phi::DataType dtype) {
    using T = phi::DataType;
    const auto integers = {T::BOOL,  T::INT8,   T::INT16,  T::INT32, T::INT64,
                           T::UINT8, T::UINT16, T::UINT32, T::UINT64};
    call_.casts_to_integer = call_.casts_to_integer || Has(integers, dtype);
    return *this;
  }

  SpmdInfo Forward() {
    return Reporting([&] { return Infer(&Binding::Forward); });
  }
  SpmdInfo Reverse() {
    return Reporting([&] { return Infer(&Binding::Reverse); });
  }
  SpmdInfo GradientsOf(const Names& inputs) {
    return Reporting([&] { return InferGradients(inputs); });
  }

 private:
  struct Slot {
    bool IsAbsent() const {
      return !Any(tensors.items, [](const DistMetaTensor* item) { return item->initialized(); });
    }

    std::string name;
    Role role;
    const Pattern* pattern;
    Tensors tensors;
    int flags;
  };

  static const Pattern* Find(const std::vector<Pattern>& patterns, const std::string& name) {
    for (const Pattern& pattern : patterns) {
      if (pattern.name == name) return &pattern;
    }
    return nullptr;
  }

  template <typename Function>
  SpmdInfo Reporting(const Function& infer) {
    try {
      ReadArguments();
      return infer();
    } catch (const std::invalid_argument& error) {
      PADDLE_THROW(common::errors::InvalidArgument("%s: %s.", op_, error.what()));
    }
  }

  SpmdInfo Infer(Problem (Binding::*direction)()) {
    std::vector<Given> measured;
    for (const Given& tensor : call_.tensors) {
      if (tensor.role == Role::kInput) measured.push_back(tensor);
    }
    Binding binding(notation_, call_, measured);
    const Solution solution = Solver((binding.*direction)()).Solve();
    SpmdInfo info;
    auto input = solution.inputs.begin(), output = solution.outputs.begin();
    for (const Slot& slot : slots_) {
      if (slot.role == Role::kInput) info.first.push_back(Required(slot, &input));
    }
    for (const Pattern& pattern : notation_.outputs) {
      info.second.push_back(Produced(pattern, binding.Count(pattern), &output));
    }
    return info;
  }

  SpmdInfo InferGradients(const Names& inputs) {
    std::vector<Given> measured;
    for (const Given& tensor : call_.tensors) {
      // Of an output and its gradient, the first tells the sizes and the other is held to them.
      const bool is_told = Any(measured, [&](const Given& other) {
        return other.pattern == tensor.pattern && other.item == tensor.item;
      });
      if (tensor.pattern && !is_told) measured.push_back(tensor);
    }
    std::vector<const Pattern*> wanted, seeded;
    for (const std::string& name : inputs) wanted.push_back(Find(notation_.inputs, name));
    for (const Slot& slot : slots_) {
      if (slot.role == Role::kOutputGradient) seeded.push_back(slot.pattern);
      // An absent input has no gradient.
      if (slot.IsAbsent())
        wanted.erase(std::remove(wanted.begin(), wanted.end(), slot.pattern), wanted.end());
    }
    Binding binding(notation_, call_, measured);
    const Solution solution = Solver(binding.Gradient(wanted, seeded)).Solve();
    SpmdInfo info;
    auto input = solution.inputs.begin(), output = solution.outputs.begin();
    for (const Slot& slot : slots_) info.first.push_back(Required(slot, &input));
    for (const std::string& name : inputs) {
      const Pattern* pattern = Find(notation_.inputs, name);
      const size_t count = Has(wanted, pattern) ? binding.Count(*pattern) : 0;
      info.second.push_back(Produced(*pattern, count, &output));
    }
    return info;
  }

  void ReadArguments() {
    for (const auto& [name, size] : sizes_) {
      if (size < -1) Refuse(name, " is ", size, ", but a size must be 0 or more, or -1 (unknown)");
      if (size >= 0) call_.lengths[name] = size;
    }
    for (const Slot& slot : slots_) {
      if (!slot.IsAbsent()) {
        ReadSlot(slot);
      } else if (!(slot.flags & kOptional)) {
        Refuse(slot.name, " is required, but it is absent or has no layout");
      }
    }
    if (!first_) Refuse("every tensor is absent, so the mesh is unknown");
  }

  void ReadSlot(const Slot& slot) {
    const int64_t count = slot.tensors.items.size();
    if (slot.tensors.is_list && slot.pattern) {
      const int64_t length = call_.lengths.try_emplace(slot.pattern->length, count).first->second;
      if (length != count) Refuse(slot.name, " has ", count, " tensors, but must have ", length);
    }
    for (int64_t item = 0; item < count; ++item) {
      const DistMetaTensor& tensor = *slot.tensors.items[item];
      const bool is_list = slot.tensors.is_list;
      const std::string name = slot.name + (is_list ? "[" + std::to_string(item) + "]" : "");
      if (tensor.initialized()) {
        call_.tensors.push_back({name,
                                 slot.role,
                                 slot.pattern,
                                 is_list ? item : kNoItem,
                                 common::vectorize(tensor.dims()),
                                 {},
                                 {},
                                 (slot.flags & kUnread) != 0});
        ReadLayout(tensor.dist_attr(), &call_.tensors.back());
      } else if (slot.role == Role::kInput) {
        Refuse(name, " is required, but it is absent or has no layout");
      }
    }
  }

  void ReadLayout(const TensorDistAttr& attr, Given* tensor) {
    if (!first_) {
      first_ = &attr;
      call_.mesh = attr.process_mesh().shape();
    }
    if (attr.process_mesh() != first_->process_mesh()) {
      Refuse(tensor->name, " is on the mesh ", attr.process_mesh(), ", but ", call_.tensors[0].name,
             " is on ", first_->process_mesh(), ". Reshard one of them first");
    }
    Cuts used;
    const auto use = [&](int64_t axis) {
      if (axis < 0 || axis >= attr.process_mesh().ndim() || Has(used, axis)) {
        Refuse(*tensor, " uses mesh axis ", axis,
               Has(used, axis) ? " twice" : ", which the mesh lacks");
      }
      used.push_back(axis);
    };
    for (const Cuts& mapping : attr.multi_dims_mapping()) {
      Cuts& cuts = tensor->layout.cuts.emplace_back();
      for (int64_t axis : mapping) {
        if (axis == phi::distributed::kReplicateDim) continue;
        use(axis);
        cuts.push_back(axis);
        if (attr.get_split_factor(axis) > 1) tensor->strided.push_back(axis);
      }
    }
    if (tensor->shape.empty() && used.empty())
      tensor->layout.cuts.clear();  // a scalar may have [-1]
    if (tensor->layout.cuts.size() != tensor->shape.size()) {
      Refuse(*tensor, " has a dims_mapping of ", tensor->layout.cuts.size(), " entries");
    }
    for (const auto& [axis, type] : attr.partial_status()) {
      use(axis);
      tensor->layout.pending[axis] = type;
    }
  }

  using Next = std::vector<Layout>::const_iterator;

  // An absent tensor gets an empty attribute.
  ArgDistAttr Required(const Slot& slot, Next* next) const {
    std::vector<TensorDistAttr> attrs;
    for (const DistMetaTensor* tensor : slot.tensors.items) {
      TensorDistAttr& attr = attrs.emplace_back();
      if (!tensor->initialized()) continue;
      attr = Written(*(*next)++);
      attr.set_batch_dim(tensor->dist_attr().batch_dim());
      attr.set_chunk_id(tensor->dist_attr().chunk_id());
      attr.set_dynamic_dims(tensor->dist_attr().dynamic_dims());
    }
    return slot.tensors.is_list ? ArgDistAttr(attrs) : ArgDistAttr(attrs[0]);
  }

  ArgDistAttr Produced(const Pattern& pattern, size_t count, Next* next) const {
    std::vector<TensorDistAttr> attrs;
    while (attrs.size() < count) attrs.push_back(Written(*(*next)++));
    return !pattern.length.empty() ? ArgDistAttr(attrs)
                                   : ArgDistAttr(count ? attrs[0] : TensorDistAttr());
  }

  TensorDistAttr Written(const Layout& layout) const {
    TensorDistAttr attr;
    attr.set_process_mesh(first_->process_mesh());
    attr.set_chunk_id(first_->chunk_id());
    attr.set_dims_mapping(layout.cuts);
    attr.set_dynamic_dims(std::vector<bool>(layout.cuts.size(), false));
    for (const auto& [axis, type] : layout.pending) attr.set_partial_status(Cuts{axis}, type);
    return attr;
  }

  const char* op_;
  const Notation& notation_;
  std::vector<Slot> slots_;
  Integers sizes_;
  Arguments call_;
  const TensorDistAttr* first_ = nullptr;  // of the first tensor that is present
};
