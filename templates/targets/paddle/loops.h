// ---- Loops: the factors of one call, sized by its tensors and attributes.

class Loops {
 public:
  // `lengths` are those of the lists, and the attributes that are sizes.
  Loops(const Notation& notation, const std::vector<Given>& given, const Integers& attributes,
        const Integers& lengths)
      : notation_(notation),
        lengths_(lengths),
        items_(PairedItems()),
        ranks_(notation, given, attributes, items_) {
    size_t solved;
    do {
      solved = sizes_.size() + lengths_.size();
      for (const Given& tensor : given) Measure(tensor);
    } while (solved < sizes_.size() + lengths_.size());
    Broadcast(given);
    FindRagged();
  }

  // The items of a list, or kNoItem for a single tensor.
  std::vector<int64_t> Items(const Pattern& pattern) const {
    if (pattern.length.empty()) return {kNoItem};
    if (!lengths_.count(pattern.length)) Refuse("the length of ", pattern.name, " must be known");
    std::vector<int64_t> items(lengths_.at(pattern.length));
    std::iota(items.begin(), items.end(), 0);
    return items;
  }

  // With `input`, the axes that it is broadcast along have no factor.
  Dims DimsOf(const Pattern& pattern, int64_t item, const Given* input = nullptr) {
    Dims dims;
    for (const Terms& terms : ranks_.Spelled(pattern, item)) {
      if (!IsBatch(terms)) {
        dims.push_back(ProductOf(terms));
        continue;
      }
      const Shape own = input ? BatchOf(*input) : Shape(batch_.size(), -1);
      for (size_t at = 0; at < own.size(); ++at) {
        dims.push_back(own[at] == 1 ? Product() : batch_[batch_.size() - own.size() + at]);
      }
    }
    return dims;
  }

  Dims DimsOf(const Given& tensor) {
    if (!tensor.pattern) return Dims(tensor.shape.size());
    const Dims dims =
        DimsOf(*tensor.pattern, tensor.item, tensor.role == Role::kInput ? &tensor : nullptr);
    if (dims.size() != tensor.shape.size()) {
      Refuse(tensor, " must have rank ", dims.size(), ", to fit the other arguments");
    }
    for (size_t axis = 0; axis < dims.size(); ++axis) {
      int64_t size = 1;
      for (size_t factor : dims[axis]) size = Times(size, factors[factor].size);
      if (size >= 0 && tensor.shape[axis] >= 0 && size != tensor.shape[axis]) {
        Misfit(tensor, axis, size);
      }
    }
    return dims;
  }

  std::vector<Factor> factors;  // those that have been asked for

 private:
  // The length of the lists whose items have factors of their own.
  int64_t PairedItems() const {
    for (const Pattern& input : notation_.inputs) {
      for (const auto& [name, named] : notation_.factors) {
        if (named.is_each && input.Holds(name) && lengths_.count(input.length)) {
          return lengths_.at(input.length);
        }
      }
    }
    return 0;
  }

  const NamedFactor& Named(const Loop& loop) const {
    static const NamedFactor fixed{std::nullopt, true, false, false, ""};
    return loop.name.empty() ? fixed : notation_.factors.at(loop.name);
  }

  // Whether it is made of blocks, the last of which may be short.
  bool IsBlocked(const Terms& terms) const { return terms.size() > 1 && Named(terms[0]).is_short; }

  // Whether it holds the factors of all the items, end to end.
  bool IsJoined(const Terms& terms) const {
    return terms.size() == 1 && terms[0].item == kNoItem && Named(terms[0]).is_each;
  }

  template <typename Key>
  static int64_t SizeIn(const std::map<Key, int64_t>& sizes, const Key& key) {
    return sizes.count(key) ? sizes.at(key) : -1;
  }

  int64_t Size(const Loop& loop) const {
    if (loop.name.empty()) return loop.fixed;
    const std::string& source = Named(loop).sized_by;
    return source.empty() ? SizeIn(sizes_, loop) : SizeIn(lengths_, source);
  }

  void Learn(const Loop& loop, int64_t size) {
    const std::string& source = Named(loop).sized_by;
    (source.empty() ? sizes_[loop] : lengths_[source]) = size;
  }

  template <typename... Needed>
  [[noreturn]] static void Misfit(const Given& tensor, size_t axis, const Needed&... needed) {
    Refuse(tensor, " has size ", tensor.shape[axis], " at axis ", axis, ", but that must be ",
           needed...);
  }

  void Measure(const Given& tensor) {
    size_t next = 0;
    for (const Terms& terms : ranks_.Spelled(*tensor.pattern, tensor.item)) {
      const size_t axis = next;
      next += IsBatch(terms) ? BatchOf(tensor).size() : 1;
      if (IsBatch(terms) || IsJoined(terms) || tensor.shape.at(axis) < 0) continue;
      IsBlocked(terms) ? MeasureBlocks(tensor, axis, terms) : MeasureProduct(tensor, axis, terms);
    }
  }

  void MeasureProduct(const Given& tensor, size_t axis, const Terms& terms) {
    const int64_t size = tensor.shape[axis];
    int64_t known = 1;
    Terms open;
    for (const Loop& loop : terms) {
      Size(loop) < 0 ? open.push_back(loop) : void(known *= Size(loop));
    }
    if (open.empty() || known == 0) {
      if (size != known) Misfit(tensor, axis, known);
    } else if (size % known != 0) {
      Misfit(tensor, axis, "a multiple of ", known);
    } else if (open.size() == 1) {
      Learn(open[0], size / known);
    }
  }

  void MeasureBlocks(const Given& tensor, size_t axis, const Terms& terms) {
    const int64_t size = tensor.shape[axis], count = Size(terms[0]), block = Size(terms[1]);
    if (blocked_.try_emplace(terms, size).first->second != size)
      Misfit(tensor, axis, blocked_[terms]);
    if (block == 0) Refuse(terms[1].name, " is 0, but a block must hold 1 or more");
    if (block < 0) return;
    if (count >= 0 && count != CeilDiv(size, block)) {
      Misfit(tensor, axis, std::max<int64_t>((count - 1) * block + 1, 0), " to ", count * block);
    }
    Learn(terms[0], CeilDiv(size, block));
  }

  // The sizes that `...` stands for.
  Shape BatchOf(const Given& tensor) const {
    const std::vector<Terms> axes = ranks_.Spelled(*tensor.pattern, tensor.item);
    const auto batch = std::find_if(axes.begin(), axes.end(), IsBatch);
    if (batch == axes.end()) return {};
    return Shape(tensor.shape.begin() + (batch - axes.begin()),
                 tensor.shape.end() - (axes.end() - batch - 1));
  }

  // An unknown size is taken to equal the size that it meets, rather than to be 1.
  void Broadcast(const std::vector<Given>& given) {
    Shape sizes;
    for (const Given& tensor : given) {
      const Shape own = BatchOf(tensor);
      if (own.size() > sizes.size()) sizes.insert(sizes.begin(), own.size() - sizes.size(), 1);
      auto held = sizes.end() - own.size();
      for (auto size = own.begin(); size != own.end(); ++size, ++held) {
        if (*size == 1) continue;
        if (*held == 1 || *held < 0) *held = *size;
        if (*size >= 0 && *size != *held) {
          Refuse(tensor, " does not broadcast with the other tensors: ", *size, " meets ", *held);
        }
      }
    }
    for (int64_t size : sizes) {
      const Loop loop{kBatch, kNoItem, static_cast<int64_t>(batch_.size()), 0};
      batch_.push_back(size == 1 ? Product() : Product{Number({loop}, size, false)});
    }
  }

  // Shards are cut evenly, so they line up with the blocks only if those are all full.
  void FindRagged() {
    for (const auto* patterns : {&notation_.inputs, &notation_.outputs}) {
      for (const Pattern& pattern : *patterns) {
        for (const Terms& terms : ranks_.Spelled(pattern, kNoItem)) {
          if (!IsBlocked(terms)) continue;
          const int64_t size = SizeIn(blocked_, terms);
          if (size < 0 || size != Times(Size(terms[0]), Size(terms[1]))) ragged_.push_back(terms);
        }
      }
    }
  }

  Product ProductOf(const Terms& terms) {
    if (Has(ragged_, terms)) return {Number(terms, SizeIn(blocked_, terms), true)};
    if (IsJoined(terms)) {
      int64_t total = 0;
      for (int64_t item = 0; item < items_ && total >= 0; ++item) {
        const int64_t size = Size({terms[0].name, item, 0, 0});
        total = size < 0 ? -1 : total + size;
      }
      return {Number(terms, total, true)};
    }
    Product product;
    for (const Loop& loop : terms) {
      if (loop.name.empty() && loop.fixed == 1) continue;
      const bool is_ragged = Any(ragged_, [&](const Terms& axis) { return Has(axis, loop); });
      product.push_back(loop.name.empty() ? Add(loop, loop.fixed, true)
                                          : Number({loop}, Size(loop), is_ragged));
    }
    return product;
  }

  // The one factor that these terms have in every tensor.
  size_t Number(const Terms& terms, int64_t size, bool is_whole) {
    if (!numbers_.count(terms)) numbers_[terms] = Add(terms[0], size, is_whole);
    return numbers_[terms];
  }

  size_t Add(const Loop& loop, int64_t size, bool is_whole) {
    const NamedFactor& named = Named(loop);
    is_whole = is_whole || named.is_whole;
    factors.push_back({loop.name, size, is_whole, named.reduction, is_whole ? kNoItem : loop.item});
    return factors.size() - 1;
  }

  const Notation& notation_;
  Integers lengths_;
  const int64_t items_;
  const Ranks ranks_;
  std::map<Loop, int64_t> sizes_;
  std::map<Terms, int64_t> blocked_;  // the sizes of the axes whose last block may be short
  std::vector<Terms> ragged_;         // those of them whose last block is
  std::map<Terms, size_t> numbers_;
  Dims batch_;
};
