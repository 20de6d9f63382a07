// The emitted file, and rules that reach what Paddle's Python API does not.
#include "for_paddle.cc"

#include "paddle/phi/api/ext/spmd_infer.h"

namespace phi::distributed {

// Python can make a tensor partial only by a sum.
SpmdInfo MakePartial(const DistMetaTensor& x, int mesh_axis, int type) {
  TensorDistAttr attr = x.dist_attr();
  attr.set_partial_status(std::vector<int64_t>{mesh_axis}, static_cast<ReduceType>(type));
  return {{}, {attr}};
}
PD_REGISTER_SPMD_RULE(make_partial, PD_INFER_SPMD(MakePartial));

// As a custom operator's SetInferSpmdFn calls it.
SpmdInfo AsCustomOp(const std::vector<DistMetaTensor>& xs, int axis) {
  return PD_INFER_SPMD_RULE(phi::distributed::JoinInferSpmd)({xs}, {axis});
}
PD_REGISTER_SPMD_RULE(join_as_custom_op, PD_INFER_SPMD(AsCustomOp));

// As Paddle's own rules.cc registers a rule.
PD_REGISTER_SPMD_RULE(layer_norm_by_macro, PD_INFER_SPMD(phi::distributed::MyLayerNormInferSpmd),
                      PD_INFER_SPMD(phi::distributed::MyLayerNormInferSpmdReverse));
PD_REGISTER_SPMD_RULE(our_unary, PD_INFER_SPMD(phi::distributed::ElementwiseUnaryInferSpmd));

}  // namespace phi::distributed
