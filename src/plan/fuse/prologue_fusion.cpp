// Moves a pass over a tensor into the first convolution that reads its result. The convolution then
// computes that operand as it loads it, and stores it only for other readers.

#include "plan/fuse/fusions.hpp"
#include "plan/ir/operands.hpp"

namespace scalebench::plan {
namespace {

// The first step of a fold's statistics.
Match<ConvWgrad> gram_matrix_of(const Rewriter& rewriter, const Tensor& x) {
  return rewriter.reader_of<ConvWgrad>(x, [](const ConvWgrad& a) { return a.x == a.dy; });
}

void fuse_sums_into_gram(Rewriter& rewriter, Match<ChannelSums> sums) {
  if (const auto gram = gram_matrix_of(rewriter, sums->x)) {
    rewriter.join({"sums in covariance", "covariance", sums->x, sums->x}, {sums.node, gram.node},
                  gram.node);
  }
}

void fuse_norm(Rewriter& rewriter, Match<Normalize> norm) {
  const Tensor y = norm->y;
  if (const auto gram = gram_matrix_of(rewriter, y)) {
    if (rewriter.join({"norm in covariance", "covariance", y, y}, {norm.node, gram.node},
                      norm.node)) {
      return;
    }
  }
  if (const auto conv = rewriter.reader_of<ConvForward>(y)) {
    rewriter.join({"norm in convolution", "conv_forward", y, conv->y}, {norm.node, conv.node},
                  norm.node);
  }
}

// The operation that is, or begins with, the 1x1 dgrad of this wgrad's layer. Null if there is
// none, or if dy has a third reader.
Rewriter::Node* dgrad_beside(const Rewriter& rewriter, Match<ConvWgrad> wgrad) {
  std::vector<Rewriter::Node*> others = rewriter.readers(wgrad->dy);
  std::erase(others, wgrad.node);
  if (wgrad->window != Window{} || rewriter.reads_of(wgrad->dy) != 2 || others.size() != 1) {
    return nullptr;
  }
  const Action first = parts_of(others.front()->operation.action).front();
  const auto* gemm = std::get_if<FusedConv1x1>(&first);
  return gemm != nullptr && gemm->x == wgrad->dy ? others.front() : nullptr;
}

// Best is one kernel for a 1x1 dgrad and its wgrad, since dy is then never stored. Otherwise the
// wgrad forms dy, as it needs no halo around it, or else a 1x1 dgrad does. A dgrad keeps its place,
// because its addend may be written late.
void fuse_norm_gradient(Rewriter& rewriter, Match<NormalizeGradient> norm) {
  const Tensor dy = norm->first.dx;
  const auto wgrad = rewriter.reader_of<ConvWgrad>(dy);
  if (!wgrad || wgrad->dy != dy) return;
  const Tensor x = wgrad->x;
  Rewriter::Node* dgrad = dgrad_beside(rewriter, wgrad);
  if (dgrad != nullptr && rewriter.join({"dgrad and wgrad", "fused_pointwise", x, dy},
                                        {norm.node, wgrad.node, dgrad}, dgrad, {dy})) {
    return;
  }
  const bool pointwise = wgrad->window.height * wgrad->window.width == 1;
  if (rewriter.join({pointwise ? "norm gradient in pointwise wgrad" : "norm gradient in wgrad",
                     "conv_weight_gradient", x, dy},
                    {norm.node, wgrad.node}, norm.node)) {
    return;
  }
  if (dgrad != nullptr && rewriter.join({"norm gradient in dgrad", "fused_pointwise", x, dy},
                                        {norm.node, dgrad}, dgrad)) {
    rewriter.move_after(dgrad, wgrad.node);
  }
}

}  // namespace

void fuse_prologues(Rewriter& rewriter) {
  rewriter.for_each<ChannelSums>([&](auto sums) { fuse_sums_into_gram(rewriter, sums); });
  rewriter.for_each<Normalize>([&](Match<Normalize> norm) {
    // A prologue has one norm, and other blocks still read x while it stores y.
    const Tensor& x = norm->first.x;
    if (!norm->second && x.dense() && norm->y.dense() && !overlap(x, norm->y)) {
      fuse_norm(rewriter, norm);
    }
  });
  rewriter.for_each<NormalizeGradient>([&](Match<NormalizeGradient> norm) {
    const Tensor& mask = norm->relu_mask;
    if (!norm->second && norm->g.dense() && norm->first.x.dense() &&
        (!mask || (mask.type == DataType::bit && mask.dense()))) {
      fuse_norm_gradient(rewriter, norm);
    }
  });
}

}  // namespace scalebench::plan
