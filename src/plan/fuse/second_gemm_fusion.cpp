#include "plan/fuse/fusions.hpp"

namespace scalebench::plan {
namespace {

// The second is a block's first convolution, which fuse_epilogues has left with only its sums.
void fuse_next_convolution(Rewriter& rewriter, Match<FusedConv1x1> next) {
  const auto first = rewriter.writer_of<FusedConv1x1>(next->x);
  if (!next->sums || !first || first->sums) return;
  rewriter.join({"next", "fused_pointwise", next->x, next->y}, {first.node, next.node}, first.node);
}

// The second is a fold's wgrad GEMM, whose site is stored as "cross".
void fuse_wgrad(Rewriter& rewriter, Match<ConvWgrad> wgrad) {
  const auto first = rewriter.writer_of<FusedConv1x1>(wgrad->dy);
  if (!first || wgrad->dw.buffer == rewriter.draft.gradients_buffer) return;
  rewriter.join({"cross", "fused_pointwise", wgrad->x, wgrad->dy}, {first.node, wgrad.node},
                first.node);
}

// A first layer has no dgrad, so only its wgrad reads its dy.
void fuse_pooled_wgrad(Rewriter& rewriter, Match<MaxPoolGradient> pool) {
  const auto wgrad = rewriter.sole_reader_of<ConvWgrad>(pool->dx);
  if (!wgrad || !pool->norm) return;
  rewriter.join({"unpool", "pooled_weight_gradient", wgrad->x, wgrad->dy}, {pool.node, wgrad.node},
                pool.node, {pool->dx});
}

}  // namespace

void fuse_second_gemms(Rewriter& rewriter) {
  rewriter.for_each<FusedConv1x1>([&](auto next) { fuse_next_convolution(rewriter, next); });
  rewriter.for_each<ConvWgrad>([&](Match<ConvWgrad> wgrad) {
    if (wgrad.node->operation.phase == Phase::backward) fuse_wgrad(rewriter, wgrad);
  });
  rewriter.for_each<MaxPoolGradient>([&](auto pool) { fuse_pooled_wgrad(rewriter, pool); });
}

}  // namespace scalebench::plan
