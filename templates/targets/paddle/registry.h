// ---- Paddle's registry of rules. PD_INFER_SPMD would not do: it takes few types of attribute.

inline const DistMetaTensor& TensorAt(const InferSpmdContext& context, size_t at) {
  return context.InputAt(context.InputRangeAt(at).first);
}

inline std::vector<DistMetaTensor> ListAt(const InferSpmdContext& context, size_t at) {
  std::vector<DistMetaTensor> tensors;
  const auto [start, end] = context.InputRangeAt(at);
  for (int item = start; item < end; ++item) tensors.push_back(context.InputAt(item));
  return tensors;
}

inline int64_t IntegerAt(const InferSpmdContext& context, size_t at) {
  const phi::Attribute& attribute = context.AttrAt(at);
  if (const auto* value = paddle::get_if<bool>(&attribute)) return *value;
  if (const auto* value = paddle::get_if<int>(&attribute)) return *value;
  if (const auto* value = paddle::get_if<int64_t>(&attribute)) return *value;
  if (const auto* value = paddle::get_if<phi::Scalar>(&attribute)) return value->to<int64_t>();
  PADDLE_THROW(common::errors::InvalidArgument("Attribute %d must be an integer or a bool.", at));
}

inline phi::DataType DtypeAt(const InferSpmdContext& context, size_t at) {
  if (const auto* value = paddle::get_if<phi::DataType>(&context.AttrAt(at))) return *value;
  PADDLE_THROW(common::errors::InvalidArgument("Attribute %d must be a dtype.", at));
}

// Paddle keeps the first rule of a name, and says nothing. Throwing here would end the process.
inline void Register(const char* name, InferSpmdFn forward, InferSpmdFn reverse = nullptr) {
  auto& rules = phi::distributed::SpmdRuleFactory::Instance();
  if (rules.ContainsSpmdRule(name)) {
    std::fprintf(
        stderr,
        "shardwise: warning: Paddle already has a rule named %s, and keeps it. Rename the op "
        "in the YAML to register this one.\n",
        name);
  } else {
    rules.InsertSpmdRule(name, phi::distributed::SpmdRule(forward, reverse));
  }
}
